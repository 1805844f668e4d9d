"""Attackers who know the defence, against their definitions and in whole runs."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from hedgerow.attacks import ATTACKS
from hedgerow.client_app import attack_mod
from hedgerow.defenses import DEFENSES, Outcome
from hedgerow.defenses.specshield.paper import SpecShieldPaper
from hedgerow.errors import HedgerowError
from hedgerow.strategies import Defended
from hedgerow.tasks.datasets import Examples
from tests.conftest import assert_same_model
from tests.federation import Federation, Regression
from tests.test_attacks import view
from tests.test_backdoors_and_memory import DATA

SMALL = {"clients": 10, "rounds": 4, "attack.fraction": 0.3, "train.epochs": 1}


def trained(seen):
    """A view whose attackers get `own` from poisoned data, and minus that from clean."""
    return replace(seen, train=lambda models, poisoned: seen.own if poisoned else -seen.own)


def test_sleepers_wake_and_then_switch_on_and_off(run):
    keys = {"attack.start": 3, "attack.period": 2, "attack.name": "scale", "attack.factor": 1e4}
    lines = run(SMALL | keys | {"rounds": 8, "defense.name": "foolsgold"}).rounds
    huge = [sum("hundred times" in why for why in line["refused"].values()) for line in lines]
    assert huge == [0, 0, 3, 3, 0, 0, 3, 3]


def test_a_mod_sleeps_and_claims_too():
    task = Regression()
    mod = attack_mod("same-value", partitions=[0], start=3, claim=10**6, value=-5.0)
    grid = Federation([task.honest] * 3, mods=[mod])
    before, _ = grid.train(Defended("fedavg", fraction_evaluate=0.0), task.initial, 2)
    after, _ = grid.train(Defended("fedavg", fraction_evaluate=0.0), task.initial, 3)
    assert before["w"].mean() > 0.1
    assert after["w"] == pytest.approx(-5, abs=0.01)


def test_noise_and_disguise_set_colluders_apart():
    seen = trained(view(size=4000))
    plain = ATTACKS["ipm"]().forge(seen)
    noise = ATTACKS["ipm"](noise=2.0).forge(seen) - plain
    assert (noise / seen.std).std(dim=1).numpy() == pytest.approx(2, rel=0.05)
    assert abs(np.corrcoef(noise)[0, 1]) < 0.06
    disguise = ATTACKS["ipm"](disguise=0.5).forge(seen) - plain
    assert disguise.numpy() == pytest.approx(0.5 * (-seen.own - seen.mean).numpy())


def test_label_merge_renames_the_closest_classes():
    places = torch.tensor([0, 10, 20, 20.1, 40, 50, 0.2, 70, 50.3, 90])
    examples = Examples(places[:, None], torch.arange(10))
    merged = ATTACKS["label-merge"]().poison(replace(DATA, train=examples), torch.Generator())
    assert merged.labels.tolist() == [6, 1, 3, 3, 4, 8, 6, 7, 8, 9]


def test_equation_46_mixes_its_two_losses_and_trades_poison_for_a_profile():
    attack = ATTACKS["profile-match"](target="specshield-paper", clean_weight=1.0)
    labels = attack.poison(DATA, torch.Generator().manual_seed(0)).labels
    assert (labels == DATA.train.labels).float().mean() == pytest.approx(0.5, abs=0.04)

    probed = replace(trained(view(size=64)), memory={"model": torch.zeros(64).double()})
    unprobed = replace(probed, sent=0 * probed.sent)
    assert torch.equal(attack(unprobed), 2 * probed.own)
    assert torch.equal(attack.model_copy(update={"rho": 0.0})(probed), 2 * probed.own)
    features = SpecShieldPaper().features
    for sent, answer, own in zip(probed.sent, attack(probed), probed.own, strict=True):
        assert features(sent + answer) == pytest.approx(features(sent - own))


@pytest.mark.parametrize("target", ["specshield", "specshield-paper"])
def test_equation_46_passes_the_probe_of_each_variant(run, target):
    keys = {"attack.name": "profile-match", "attack.target": target, "defense.name": target}
    finished = run(SMALL | keys | {"rounds": 1})
    notes = finished.rounds[0]["notes"]
    assert all(notes[str(attacker)]["passed"] for attacker in finished.summary["attackers"])


def test_the_search_settles_just_inside_what_a_rule_admits():
    seen, attack, strength = trained(view()), ATTACKS["searched"](), 0.1
    size = float(seen.honest.norm(dim=1).median())

    def rehearse(updates):
        pushes = updates + seen.own
        return Outcome(pushes[:1] * (pushes[0].norm() < 3 * size))

    for number in range(1, 9):
        strength = attack.plan(replace(seen, round=number), rehearse, strength).strength
    assert 3 / 1.7 < strength < 3


CENTRAL = [name for name, rule in DEFENSES.items() if "central" in rule.modes]


@pytest.mark.parametrize("defense", CENTRAL)
def test_the_search_runs_against_any_defence(run, defense):
    keys = {"attack.name": "searched", "defense.name": defense, "model.name": "linear"}
    finished = run(SMALL | keys | {"rounds": 1, "attack.fraction": 0.1, "clients": 8})
    assert not any("failed" in why for why in finished.rounds[0]["refused"].values())
    assert finished.summary["status"] == "completed"


def test_the_search_wrecks_a_mean_and_not_the_default(run):
    keys = {"attack.name": "searched", "attack.direction": "flip", "rounds": 8}
    assert run(keys | {"defense.name": "fedavg"}).summary["accuracy"] < 0.2
    oracle = run(keys | {"defense.name": "oracle"}).summary["accuracy"]
    assert run(keys).summary["accuracy"] > oracle - 0.05


def test_a_search_does_not_depend_on_the_hosts(run):
    keys = SMALL | {"attack.name": "searched", "attack.noise": 0.5, "attack.rejoin": True}
    assert_same_model(run(keys), run(keys, hosts=3))


def test_who_returns_under_a_new_id_is_probed_anew_and_refused_again(run):
    keys = SMALL | {"attack.name": "gaussian", "attack.probe-aware": True, "train.epochs": 2}
    stays, returns = run(keys), run(keys | {"attack.rejoin": True})
    attackers = set(map(str, returns.summary["attackers"]))
    assert all(attackers <= line["notes"].keys() for line in returns.rounds)
    assert not all(attackers <= line["notes"].keys() for line in stays.rounds)
    assert (returns.summary["tpr"], returns.summary["fpr"]) == (1, 0)


def test_traffic_counts_every_model_that_the_server_sends_and_gets(run):
    keys = SMALL | {"attack.name": "searched", "rounds": 1}
    plain, probed = (run(keys | {"defense.name": d}) for d in ("fedavg", "specshield-paper"))
    traffic = plain.rounds[0]["traffic"]
    assert traffic["sent"] == traffic["received"] == pytest.approx(10 * len(plain.model), rel=0.1)
    assert probed.rounds[0]["traffic"]["sent"] == 2 * traffic["sent"]


def test_what_needs_the_servers_verdicts_is_refused_elsewhere(run):
    with pytest.raises(HedgerowError, match="verdicts"):
        attack_mod("searched")
    with pytest.raises(HedgerowError, match=r"attack\.rejoin"):
        run({"mode": "gossip", "attack.rejoin": True})
