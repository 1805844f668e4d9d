"""The SpecShield strategy under Flower's own loop, with clients that know nothing of it."""

import logging
from collections import Counter

import numpy as np
import pytest
from flwr.app import ConfigRecord
from flwr.serverapp.strategy import Strategy
from scipy.stats import wilcoxon, zscore
from sklearn.cluster import DBSCAN
from sklearn.decomposition import PCA

from hedgerow.defenses.specshield.clusters import cluster
from hedgerow.defenses.specshield.examiner import Examiner
from hedgerow.defenses.specshield.probe import Prober, signed_rank
from hedgerow.defenses.specshield.standing import Standing
from hedgerow.errors import NobodyAdmittedError
from hedgerow.layout import Layout
from hedgerow.strategies import Defended, SpecShield
from tests.federation import FIRST, Federation, Regression, arrays_of, record


def shield(**options):
    return SpecShield(secret=b"test", fraction_evaluate=0.0, **options)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("forgery", "reason"),
    [("drifting", "does not respond"), ("noisy", None), ("constant", "owes nothing")],
)
def test_a_forging_majority_is_refused_from_an_all_zero_start(forgery, reason, dtype):
    task = Regression(dtype=dtype)
    grid = Federation([task.honest] * 2 + [getattr(task, forgery)] * 8)
    model, history = grid.train(shield(), task.initial, 12)
    assert all(verdicts.admitted == [FIRST, FIRST + 1] for verdicts in history)
    assert reason is None or all(reason in text for text in history[-1].refused.values())
    assert model["w"].dtype == dtype
    assert np.abs(model["w"] - 1).mean() < 0.15


@pytest.mark.parametrize("size", [1, 2, 7])
def test_tiny_models(size):
    task = Regression(size)
    grid = Federation([task.honest] * 3 + [task.drifting] * 3)
    model, history = grid.train(shield(), task.initial, 12)
    assert history[-1].admitted == [FIRST, FIRST + 1, FIRST + 2]
    assert model["w"] == pytest.approx(1, abs=0.2)


def test_frozen_empty_and_scalar_arrays_and_counters_come_back_as_they_went():
    task = Regression()
    extras = {"frozen": np.zeros((3, 4), np.float32), "empty": np.zeros((0, 2), np.float32)}
    extras |= {"scalar": np.array(2.0, np.float32), "steps": np.array(7), "on": np.array([True])}
    model, history = Federation([task.honest] * 3).train(shield(), task.initial | extras, 2)
    assert not history[-1].refused
    for name, array in extras.items():
        np.testing.assert_array_equal(model[name], array, strict=True)


def test_sampled_clients_and_late_joiners_are_judged_on_arrival():
    task = Regression()
    grid = Federation([task.honest, task.drifting] * 8)
    grid.absent = {FIRST + 14, FIRST + 15}
    _, history = grid.train(
        shield(fraction_train=0.5),
        task.initial,
        12,
        between=lambda n: n == 5 and grid.absent.clear(),
    )
    assert {node for v in history for node in v.admitted} == set(range(FIRST, FIRST + 16, 2))
    assert {node for v in history for node in v.refused} == set(range(FIRST + 1, FIRST + 16, 2))


def test_a_reformed_client_gets_in_and_a_turncoat_is_found_out():
    task = Regression()
    grid = Federation([task.honest] * 4 + [task.drifting, task.honest])

    def swap(number):
        if number == 3:  # the turncoat idles, which only a probe can tell from training
            grid.behaviours[4:] = [task.honest, lambda model: model]

    _, history = grid.train(shield(audit_every=5), task.initial, 12, between=swap)
    assert list(history[2].refused) == [FIRST + 4]
    assert list(history[-1].refused) == [FIRST + 5]


def test_a_majority_that_turns_is_audited_at_once():
    task = Regression()
    grid = Federation([task.honest] * 12)

    def turn(number):
        if number == 1:
            grid.behaviours[5:] = [task.drifting] * 7

    _, history = grid.train(shield(audit_every=1000), task.initial, 4, between=turn)
    assert [verdicts.admitted for verdicts in history[1:]] == [list(range(FIRST, FIRST + 5))] * 3


def test_a_run_that_stalls_late_fails_but_keeps_its_result():
    task = Regression()
    grid = Federation([task.honest] * 2)

    def break_down(number):
        if number == 1:
            grid.behaviours = [lambda model: {}] * 2

    with pytest.raises(NobodyAdmittedError, match="missing") as caught:
        grid.train(shield(), task.initial, 4, between=break_down)
    assert arrays_of(caught.value.result.arrays)["w"].mean() > 0.1


def test_probes_are_ordinary_messages_on_the_stated_schedule():
    task = Regression()
    grid = Federation([task.honest, task.honest, task.drifting])
    grid.train(shield(), task.initial, 30, timeout=77, train_config=ConfigRecord({"lr": 0.1}))
    assert set(grid.timeouts) == {77}
    for message in grid.received:
        assert message.metadata.message_type == "train"
        assert set(message.content) == {"arrays", "config"}
        assert set(message.content["config"]) == {"lr", "server-round"}
    asked = Counter(
        (m.metadata.dst_node_id, m.content["config"]["server-round"]) for m in grid.received
    )
    probed = {n: [r for r in range(1, 31) if asked[n, r] > 1] for n in (FIRST, FIRST + 2)}
    assert probed[FIRST + 2] == [1, 2, 5, 14, 23]
    assert probed[FIRST][0] == 1
    assert [(r - 1) // 10 for r in probed[FIRST][1:]] in ([0, 1, 2], [1, 2])


def test_flowers_unmodified_start_probes_with_a_timeout():
    task = Regression()
    grid, strategy = Federation([task.honest] * 2 + [task.noisy]), SpecShield(probe_timeout=5)
    Strategy.start(strategy, grid, record(task.initial), 1, timeout=77)
    assert grid.timeouts[:3] == [77, 5, 5]
    assert strategy.verdicts.admitted[:2] == [FIRST, FIRST + 1]


def test_coins_are_random_unless_a_secret_is_given():
    def first_probe(**options):
        task = Regression()
        grid = Federation([task.honest] * 2)
        grid.train(SpecShield(**options), task.initial, 1)
        return arrays_of(grid.received[2].content["arrays"])["w"]

    assert (first_probe(secret=b"a") == first_probe(secret=b"a")).all()
    assert 0.3 < (first_probe() == first_probe()).mean() < 0.7


def test_admitting_nobody_is_loud_and_fails(caplog):
    task = Regression()
    with caplog.at_level(logging.ERROR, "flwr.hedgerow"), pytest.raises(NobodyAdmittedError):
        Federation([task.drifting] * 3).train(shield(), task.initial, 2)
    assert caplog.text.count("NOBODY WAS ADMITTED") == 2


@pytest.mark.parametrize("size", [3e38, 1e30, 1e-40])
def test_extreme_values_spoil_nobody_elses_probe(size):
    task = Regression()

    def extreme(model):
        return {"w": (size * task.generator.choice([-1, 1], 200)).astype(np.float32)}

    _, history = Federation([task.honest] * 2 + [extreme] * 4).train(shield(), task.initial, 3)
    assert history[-1].admitted == [FIRST, FIRST + 1]


def test_the_probe_is_fgsm_with_one_coin_a_neuron():
    weights = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)
    update = 0.01 * np.random.default_rng(1).normal(size=2400).astype(np.float32)
    probe = Prober(Layout.of({"w": weights}), weights.ravel()).make(update, 2.0, ("key",))
    assert np.abs(probe) == pytest.approx(2 * np.abs(weights).mean())
    coins = (np.sign(probe) * np.sign(-update)).reshape(300, 8)
    assert (coins == coins[:, :1]).all()
    assert abs(coins.mean()) < 0.2


def test_evidence_is_wilcoxons_z():
    values = np.random.default_rng(0).normal(0.3, size=80)
    expected = wilcoxon(values, alternative="greater", method="approx", correction=False).zstatistic
    assert signed_rank(values, np.zeros(80)) == pytest.approx(expected)


@pytest.mark.parametrize("arrays", [1, 20])
def test_an_answer_that_ignores_the_coins_scores_like_a_standard_normal(arrays):
    update = np.random.default_rng(0).standard_cauchy(500).astype(np.float32)
    prober = Prober(
        Layout.of({f"w{i}": part for i, part in enumerate(np.split(update, arrays))}), update
    )
    scores = [prober.read(prober.make(update, 2.0, (k,)), update, -update).push for k in range(400)]
    assert (np.mean(scores), np.std(scores)) == pytest.approx((0, 1), abs=0.12)


def test_a_cluster_moves_its_members_bar():
    def member(evidence, place):
        return Standing(probes=1, push=evidence, carry=9, profile=[place] * 12)

    group = [member(z, 1.0) for z in (7, 7, 7, 3.5)] + [member(z, 0.0) for z in (0, 0, 0, 4.5)]
    standings = dict(enumerate([*group, member(3.5, 5.0)]))
    notes = Examiner(4.0, 1.0).judge(standings, [3, 7, 8])
    assert [(notes[c]["bar"], notes[c]["passed"]) for c in (3, 7, 8)] == [
        (3, True),
        (5, False),
        (4, False),
    ]


@pytest.mark.parametrize("seed", range(20))
def test_clusters_are_scikit_learns(seed):
    generator = np.random.default_rng(seed)
    profiles = generator.normal(size=(40, 12)) + 2 * generator.integers(3, size=(40, 1))
    radius, fewest = generator.uniform(0.1, 1.2), 1 + seed % 6
    labels, points = cluster(profiles, radius, fewest)
    assert points == pytest.approx(PCA(2).fit_transform(zscore(profiles)))
    assert labels.tolist() == DBSCAN(radius, min_samples=fewest).fit_predict(points).tolist()


def test_a_clear_answer_spares_the_second_half_of_a_probe():
    task = Regression()
    grid = Federation([task.honest, task.honest, task.drifting])
    _, [verdicts] = grid.train(shield(), task.initial, 1)
    asked = Counter(message.metadata.dst_node_id for message in grid.received)
    assert verdicts.admitted == [FIRST, FIRST + 1]
    assert asked == {FIRST: 2, FIRST + 1: 2, FIRST + 2: 3}


@pytest.mark.parametrize("defense", ["specshield", "specshield-paper"])
def test_probing_in_groups_changes_no_verdict(defense, monkeypatch):
    def settling(model):
        return {"w": model["w"] + np.linspace(0.1, 0.4, 200, dtype=np.float32) * (1 - model["w"])}

    def train():
        grid = Federation([settling, Regression().drifting] * 4)
        strategy = Defended(defense, secret=b"test", fraction_evaluate=0.0)
        return *grid.train(strategy, Regression().initial, 3), len(grid.timeouts)

    model, history, exchanges = train()
    monkeypatch.setattr("hedgerow.defenses.base._GROUP_NUMBERS", 3 * 200)
    grouped_model, grouped_history, grouped_exchanges = train()
    assert grouped_exchanges > exchanges
    assert grouped_history == history
    np.testing.assert_equal(grouped_model, model)
