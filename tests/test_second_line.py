"""SpecShield's second line: its parts against their definitions, and its promises in whole runs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.fft import idct

from hedgerow.defenses import DEFENSES, Context, Inbox
from hedgerow.defenses.specshield import consensus
from hedgerow.defenses.specshield.second_line import (
    OPPOSED,
    OVERSIZED,
    TRIGGERED,
    Conduct,
    SecondLine,
)
from hedgerow.defenses.specshield.sketch import compare, sketch
from hedgerow.defenses.specshield.triggers import carry_triggers
from hedgerow.defenses.specshield.trusted import gains
from hedgerow.experiments.keys import resolve
from hedgerow.layout import Layout
from hedgerow.seeds import torch_generator
from hedgerow.strategies import SpecShield
from tests.federation import FIRST, Federation, Regression, arrays_of, judge, refused_by

HONEST = 1 + torch.randn(12, 400, generator=torch.Generator().manual_seed(0)).double()


def blended(updates, claimed=None):
    layout = Layout.of({"w": updates[0].numpy()})
    context = Context(1, torch.zeros_like(updates[0]), layout, b"test")
    inbox = Inbox.at_server(updates, weights=claimed)
    return SecondLine("dwt", True).blend(inbox, context, Conduct.of([{}] * len(updates)), [])


def test_like_clients_get_the_plain_mean():
    assert blended(HONEST).coefficients.numpy() == pytest.approx(1 / 12, rel=0.1)


def test_no_size_claim_or_copy_buys_much_influence():
    assert blended(HONEST, [1e9] + [1.0] * 11).coefficients[0] == pytest.approx(1 / 12, rel=0.1)
    assert blended(HONEST, [1e9] * 5 + [*range(1, 8)]).coefficients[:5].sum() < 0.65
    long = blended(HONEST * torch.tensor([6] + [1] * 11)[:, None])
    assert 6 * long.coefficients[0] == pytest.approx(1.5 / 12, rel=0.15)
    copies = blended(torch.cat([HONEST, HONEST[:1].expand(3, -1)]))
    assert copies.coefficients[[0, 12, 13, 14]].sum() < 1.1 / 12
    assert not any(marked.any() for marked in copies.refused.values())


def test_the_huge_and_the_opposed_are_refused():
    mix = blended(HONEST * torch.tensor([100, -1] + [1] * 10)[:, None])
    assert [mix.refused[why].nonzero().tolist() for why in (OVERSIZED, OPPOSED)] == [[[0]], [[1]]]
    assert mix.coefficients.numpy() == pytest.approx([0, 0] + [0.1] * 10, rel=0.1)


def test_empty_updates_do_not_water_the_others_down():
    mix = blended(torch.cat([HONEST, 1e-6 * HONEST[:8].flip(1)]))
    assert mix.coefficients[:12].sum() > 0.95


@pytest.mark.parametrize("push", [-1.0, 0.0, 1.0, 3.0])
def test_a_united_minority_gets_no_honest_client_refused(push):
    noise = torch.randn(8, 400, generator=torch.Generator().manual_seed(1)).double()
    united = push + 0.7 * noise[:1] + 0.3 * noise
    mix = blended(torch.cat([HONEST, united]), [1.0] * 12 + [1e6] * 8)
    assert mix.coefficients[:12].min() > 0
    assert (mix.coefficients @ torch.cat([HONEST, united])).mean() > 0.6


def test_the_core_is_the_larger_camp_however_close_the_smaller_is():
    view = torch.full((10, 10), -0.1, dtype=torch.float64)
    view[:6, :6], view[6:, 6:] = 0.2, 0.99
    core = consensus.majority(view.fill_diagonal_(1), torch.ones(10).double(), torch.zeros(10))
    assert core.tolist() == [1] * 6 + [0] * 4


def test_a_refused_client_finds_its_way_back_and_a_pause_does_not_pay():
    rule, state, refused = DEFENSES["specshield"]().without_probes(), {}, []
    many = 1 + torch.randn(30, 400, generator=torch_generator("many")).double()
    for number, sign in enumerate([1, -1, -1, 1, -1, 1, 1, 1, 1], start=1):
        updates = many * torch.tensor([sign] + [1] * 29)[:, None]
        outcome = judge(rule, updates, round=number, state=state)
        state = outcome.state
        refused.append(refused_by(outcome))
    assert refused[0] == refused[-1] == set()
    assert refused[1] == refused[2] == refused[4] == {0}


def test_the_usual_size_follows_a_fall_in_the_learning_rate():
    rule, state = DEFENSES["specshield"]().without_probes(), {}
    for number, rate in enumerate([1.0] + [0.1] * 20, start=1):
        updates = rate * HONEST * torch.tensor([20 if number > 20 else 1] + [1] * 11)[:, None]
        outcome = judge(rule, updates, round=number, state=state)
        state = outcome.state
    assert refused_by(outcome) == {0}


def test_clients_that_left_are_forgotten():
    rule, state = DEFENSES["specshield"]().without_probes(), {}
    layout = Layout.of({"w": HONEST[0].numpy()})
    for number in range(1, 30):
        inbox = Inbox.at_server(HONEST, [*range(8), *range(10 * number, 10 * number + 4)])
        state = rule(inbox, Context(number, 0 * HONEST[0], layout, b"test", state=state)).state
        assert set(range(8)) <= state["clients"].keys()
        assert len(state["clients"]) <= 4 * 12


def test_overlap_sees_the_inputs_and_agreement_the_labels_too():
    generator = torch_generator("overlap")
    errors, inputs = torch.randn(2, 8, generator=generator), torch.eye(30)[:2]
    first, other = (torch.outer(e, x).flatten() for e, x in zip(errors, inputs, strict=True))
    updates = torch.stack([first, -first, other])
    layout = Layout.of({"w": np.zeros((8, 30), np.float32)})
    sketches = sketch(updates, torch.ones(3), torch.arange(3), layout, generator)
    likeness = compare(sketches, generator)
    assert likeness.agreement[0].numpy() == pytest.approx([1, -1, 0], abs=1e-4)
    assert likeness.overlap[0].numpy() == pytest.approx([1, 1, 0], abs=1e-4)


def smooth_layer():
    """Twenty clients' updates, made of inputs with little in their high frequencies."""
    spectra = np.random.default_rng(0).normal(size=(20, 16, 256)) / (1 + np.arange(256) / 4) ** 1.5
    return idct(spectra, norm="ortho")


PATCH = np.eye(256)[200] - np.eye(256)[201]
WAVE = idct(np.eye(256)[220], norm="ortho")


@pytest.mark.parametrize(
    ("trigger", "seen_by"), [(0.1 * PATCH, {"dwt"}), (0.06 * WAVE, {"dwt", "dct"})]
)
@pytest.mark.parametrize("profile", ["dwt", "dct", "raw"])
def test_each_basis_finds_the_trigger_that_is_a_peak_in_it(trigger, seen_by, profile):
    layer = smooth_layer()
    layer[:4] += trigger
    found = np.flatnonzero(carry_triggers(layer, profile, clustering=True)).tolist()
    assert found == ([0, 1, 2, 3] if profile in seen_by else [])
    assert not carry_triggers(layer, profile, clustering=False).any()


def test_a_lone_peak_must_be_far_higher_and_a_table_has_no_triggers():
    layer = smooth_layer()
    layer[0] += 0.1 * PATCH
    layer[1] += 0.6 * WAVE
    assert np.flatnonzero(carry_triggers(layer, "dwt", True)).tolist() == [1]
    table = np.random.default_rng(0).normal(size=layer.shape)
    table[:4, :, 7] += 1000
    assert not carry_triggers(table, "dwt", True).any()


def test_gains_favour_the_group_that_lowers_the_loss():
    camps = torch.tensor([1.0] * 4 + [-1.0] * 8).double()
    noise = 0.1 * torch.randn(12, generator=torch_generator("gains")).double()
    scores = gains(lambda shares: -float(shares @ (camps + noise)), torch.outer(camps, camps))
    assert scores[:4].min() > 1 > scores[4:].max()


def test_a_users_loss_function_overrules_a_poisoned_majority():
    task = Regression()

    def poisoned(model):  # honest training towards minus one
        return {"w": -task.honest({"w": -model["w"]})["w"]}

    def evaluate(record):
        return float(np.square(arrays_of(record)["w"] - 1).mean()), 0.0

    def train(**options):
        strategy = SpecShield(secret=b"test", fraction_evaluate=0.0, **options)
        return Federation([task.honest] * 4 + [poisoned] * 8).train(strategy, task.initial, 10)

    model, history = train(evaluate_trusted=evaluate)
    assert history[-1].admitted == list(range(FIRST, FIRST + 4))
    assert model["w"].mean() > 0.8
    assert train()[0]["w"].mean() < 0


def test_a_trusted_set_overrules_a_majority_that_flips_labels(run):
    keys = {"rounds": 8, "attack.name": "label-flip", "attack.fraction": 0.6}
    assert run(keys | {"defense.root-size": 100}).summary["accuracy"] > 0.85
    assert run(keys).summary["accuracy"] < 0.5


def test_an_idle_majority_cannot_set_the_size_against_a_trusted_set(run):
    keys = {"rounds": 8, "attack.name": "scale", "attack.factor": 0.01, "attack.fraction": 0.6}
    keys |= {"attack.probe-aware": True, "attack.claim": 10**6, "defense.root-size": 100}
    assert run(keys).summary["accuracy"] > 0.85


def test_a_backdoor_in_the_frequencies_is_refused_as_one(run):
    keys = {"rounds": 5, "attack.name": "ftrojan", "attack.magnitude": 200.0, "attack.rate": 0.5}
    held, bare = run(keys), run(keys | {"defense.second-line": False})
    assert held.summary["backdoor_accuracy"] < 0.05 < 0.15 < bare.summary["backdoor_accuracy"]
    assert {why for line in held.rounds for why in line["refused"].values()} == {TRIGGERED}


def test_the_only_holders_of_a_class_are_admitted(run, monkeypatch):
    keys = {"rounds": 15, "attack.name": "none"}
    task = resolve(keys | {"device": "cpu"}).task()
    labels = task.train.labels.numpy()
    rare = np.array_split(np.flatnonzero(labels == 8), 2)
    common = np.array_split(np.flatnonzero(labels != 8), 18)
    skewed = replace(task, shards=[*rare, *common])
    monkeypatch.setattr("hedgerow.experiments.config.load_task", lambda *_: skewed)
    assert all({0, 1} <= set(line["admitted"]) for line in run(keys).rounds)


def test_a_few_sites_with_an_easy_table_are_proven_at_once(run, tmp_path):
    from sklearn.datasets import load_breast_cancer

    load_breast_cancer(as_frame=True).frame.to_csv(tmp_path / "cases.csv", index=False)
    keys = {"data.name": "table", "data.path": str(tmp_path / "cases.csv"), "data.label": "target"}
    keys |= {"data.partition": "iid", "clients": 10, "rounds": 4, "attack.fraction": 0.6}
    summary = run(keys | {"attack.name": "ipm"}).summary
    assert (summary["tpr"], summary["fpr"]) == (1, 0)
