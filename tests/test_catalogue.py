"""The server's rules and steps against plain NumPy definitions, and their common properties."""

import byzfl
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.fft import dctn
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.cluster import HDBSCAN

from hedgerow.defenses import DEFENSES, Context, Inbox
from hedgerow.defenses.chain import Chain
from hedgerow.defenses.feddmc import benign_branch
from hedgerow.defenses.freqfed import low_frequencies
from hedgerow.defenses.steps import STEPS
from hedgerow.errors import ConditionError, HedgerowError
from tests.federation import judge, refused_by

norm = np.linalg.norm
PASSIVE = [
    name
    for name, rule in DEFENSES.items()
    if "central" in rule.modes
    and name not in ("specshield", "specshield-paper", "recess", "oracle")
]


def sample(seed=0, clients=15, size=60):
    """Updates that roughly agree, but for the last three."""
    generator = np.random.default_rng(seed)
    updates = 1 + generator.normal(size=(clients, size)) * generator.uniform(0.5, 1, (clients, 1))
    updates[-3:] = -2 + 0.1 * updates[-3:]
    return updates


UPDATES, ROOT = sample(), np.full(60, 0.5)
REFERENCE = np.random.default_rng(9).normal(size=60)


def apply(name, updates=UPDATES, context=None, **options):
    updates = torch.as_tensor(updates)
    context = {
        "reference": torch.tensor(REFERENCE).to(updates),
        "trusted": lambda: torch.tensor(ROOT).to(updates),
        **(context or {}),
    }
    return judge(DEFENSES[name](**options), updates, **context)


def clip(vectors, limit):
    return vectors * np.minimum(1, limit / norm(vectors, axis=1, keepdims=True))


def majority(vectors):
    clusterer = HDBSCAN(
        8, min_samples=1, metric="precomputed", allow_single_cluster=True, copy=True
    )
    return clusterer.fit_predict(cdist(vectors, vectors, "cosine")) == 0


def bulyan(u):
    pool, chosen = list(range(15)), []
    for _ in range(9):
        nearest = np.sort(cdist(u[pool], u[pool], "sqeuclidean"))[:, 1 : 1 + max(1, len(pool) - 5)]
        chosen.append(pool.pop(nearest.sum(1).argmin()))
    order = np.abs(u[chosen] - np.median(u[chosen], axis=0)).argsort(0)
    return np.take_along_axis(u[chosen], order[:3], 0).mean(0)


def fltrust(u):
    trust = np.maximum(0, 1 - cdist(u, ROOT[None], "cosine")[:, 0])
    return np.average(u * norm(ROOT) / norm(u, axis=1, keepdims=True), 0, trust)


def dnc(u):
    centred = u - u.mean(0)
    return u[np.argsort((centred @ np.linalg.svd(centred)[2][0]) ** 2)[:12]].mean(0)


def spectrum(vector):
    rows, columns = np.indices((8, 8))
    return dctn(np.pad(vector, (0, 4)).reshape(8, 8), norm="ortho")[rows + columns <= 4]


def caf(u):
    weights, candidates = np.ones(15), []
    while weights.sum() > 9:
        mean = np.average(u, 0, weights)
        values, vectors = np.linalg.eigh(np.cov(u.T, aweights=weights, bias=True))
        candidates.append((values[-1], mean))
        scores = ((u - mean) @ vectors[:, -1]) ** 2 * (weights > 0)
        weights = weights * (1 - scores / scores.max())
    return min(candidates, key=lambda pair: pair[0])[1]


def foolsgold(u, sums=None):
    sums = u if sums is None else sums
    similar = 1 - cdist(sums, sums, "cosine") - np.eye(15)
    closest = similar.max(1)
    for i, j in np.ndindex(15, 15):
        similar[i, j] *= min(1, closest[i] / closest[j])
    rates = np.minimum((1 - similar.max(1)) / (1 - similar.max(1)).max(), 0.99)
    return np.average(u, 0, np.clip(np.log(rates / (1 - rates)) + 0.5, 0, 1))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "options", "definition"),
    [
        ("bulyan", {}, bulyan),
        ("fltrust", {}, fltrust),
        ("dnc", {}, dnc),
        ("freqfed", {}, lambda u: u[majority([spectrum(REFERENCE + x) for x in u])].mean(0)),
        (
            "flame",
            {"noise": 0.0},
            lambda u: clip(u, np.median(norm(u, axis=1)))[majority(REFERENCE + u)].mean(0),
        ),
        (
            "geometric-median",
            {},
            lambda u: minimize(lambda z: norm(u - z, axis=1).sum(), u.mean(0)).x,
        ),
        ("centered-clipping", {"radius": 8.0}, lambda u: clip(u, 8).mean(0)),
        ("caf", {}, caf),
        ("foolsgold", {}, foolsgold),
    ],
)
def test_rules_follow_their_definitions(name, options, definition, seed):
    updates = sample(seed)
    assert apply(name, updates, **options).aggregate[0].numpy() == pytest.approx(
        definition(updates), abs=1e-4
    )


@pytest.mark.parametrize("disposable", [False, True])
def test_foolsgold_judges_each_clients_sum_as_clients_come_and_go(disposable):
    state, sums = {}, np.zeros((16, UPDATES.shape[1]))
    for seed, clients in enumerate([range(15), range(1, 16), range(15)]):
        updates, before = sample(seed), {client: past.clone() for client, past in state.items()}
        inbox = Inbox.at_server(torch.tensor(updates), clients, disposable=disposable)
        outcome = DEFENSES["foolsgold"]()(inbox, Context(1, None, None, b"", state=state))
        sums[clients] += updates
        expected = foolsgold(updates, sums[clients])
        assert outcome.aggregate[0].numpy() == pytest.approx(expected, abs=1e-4)
        assert all(torch.equal(state[client], before[client]) for client in state)
        state = outcome.state


def test_flame_adds_noise_in_proportion_to_the_median_norm_of_all():
    updates = sample(size=20_000)
    noisy, clean = (judge(DEFENSES["flame"](noise=n), updates).aggregate for n in (0.001, 0.0))
    assert (noisy - clean).std().item() == pytest.approx(
        0.001 * np.median(norm(updates, axis=1)), rel=0.02
    )


def test_freqfed_keeps_the_low_triangle():
    assert low_frequencies(torch.tensor(REFERENCE)).numpy() == pytest.approx(spectrum(REFERENCE))


def test_centered_clipping_starts_from_its_last_result():
    first = apply("centered-clipping", radius=3.0)
    centre = first.aggregate[0].numpy()
    second = apply("centered-clipping", context={"state": first.state}, radius=3.0)
    assert second.aggregate[0].numpy() == pytest.approx(centre + clip(UPDATES - centre, 3).mean(0))


@pytest.mark.parametrize("side", [1, -1])
def test_feddmc_prunes_twigs_on_either_side_and_takes_the_majority(side):
    points = side * np.array([0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 5, 5.1, 5.2, 90])[:, None]
    assert benign_branch(points).tolist() == [True] * 7 + [False] * 4


def test_feddmc_remembers():
    state = {}
    for _ in range(3):
        state = apply("feddmc", context={"state": state}).state
    assert (state[0], state[14]) == pytest.approx((1 - 0.8**3 / 2, 0.8**3 / 2))
    assert {12, 13, 14} <= refused_by(apply("feddmc", UPDATES[::-1].copy(), {"state": state}))


def test_signguard_refuses_odd_sizes_and_signs_and_clips_the_rest():
    updates = sample(size=5000)
    updates[0] *= 5
    outcome = judge(DEFENSES["signguard"](), updates)
    kept = sorted(set(range(15)) - refused_by(outcome))
    assert set(kept) <= set(range(1, 12))
    assert len(kept) > 7
    expected = clip(updates, np.median(norm(updates, axis=1)))[kept].mean(0)
    assert outcome.aggregate[0].numpy() == pytest.approx(expected)


def test_recess_tests_each_client_with_its_own_update_and_keeps_trust():
    updates, unit = torch.tensor(UPDATES[:3]), np.median(norm(UPDATES[:3], axis=1))
    gains = torch.tensor([[1.0], [2.0], [-0.2]])

    def ask(clients, models):
        tests = torch.stack([*models]) - torch.tensor(REFERENCE)
        assert torch.cosine_similarity(tests, updates[clients]).numpy() == pytest.approx(0.95)
        assert tests.norm(dim=1).numpy() == pytest.approx(unit)
        return gains[clients] * tests, [True] * len(clients)

    first = apply("recess", updates, {"ask": ask})
    assert first.aggregate[0].numpy() == pytest.approx(softmax([1.1, 1.05, 0.5]) @ UPDATES[:3])
    gains[2] = -0.1
    assert refused_by(apply("recess", updates, {"ask": ask, "state": first.state})) == {2}


def test_recess_reaches_the_same_trust_when_it_tests_a_few_clients_at_a_time(monkeypatch):
    batches = []

    def ask(clients, models):
        batches.append(list(clients))
        tests = torch.stack([*models]) - torch.tensor(REFERENCE)
        return tests * (1 + torch.tensor(clients))[:, None], [True] * len(clients)

    together = apply("recess", UPDATES, {"ask": ask})
    monkeypatch.setattr("hedgerow.defenses.base._GROUP_NUMBERS", 1)
    apart = apply("recess", UPDATES, {"ask": ask})
    assert list(map(len, batches)) == [15, *[2] * 7, 1]
    assert apart.aggregate.numpy() == pytest.approx(together.aggregate.numpy())


def stepped(name, **options):
    inbox, places = STEPS[name](**options)(
        Inbox.at_server(torch.tensor(UPDATES)), Context(1, None, None, b"")
    )
    return inbox.updates.numpy(), places.numpy()


def test_steps_follow_their_definitions():
    assert stepped("clip", norm=4.0)[0] == pytest.approx(clip(UPDATES, 4))
    assert stepped("arc")[0] == pytest.approx(clip(UPDATES, np.sort(norm(UPDATES, axis=1))[-5]))
    assert stepped("nnm")[0] == pytest.approx(
        UPDATES[cdist(UPDATES, UPDATES).argsort()[:, :12]].mean(1)
    )
    means, buckets = stepped("bucketing")
    assert np.bincount(buckets).tolist() == [2] * 7 + [1]
    assert means == pytest.approx(np.array([UPDATES[buckets == b].mean(0) for b in range(8)]))


@pytest.mark.parametrize(
    ("name", "options", "theirs"),
    [
        ("median", {}, byzfl.Median()),
        ("trimmed-mean", {}, byzfl.TrMean(3)),
        ("krum", {}, byzfl.Krum(4)),  # theirs sums one neighbour more than the definition
        ("multi-krum", {"keep": 11}, byzfl.MultiKrum(4)),
        ("geometric-median", {}, byzfl.GeometricMedian(nu=1e-6, T=200)),
        (
            "centered-clipping",
            {"radius": 3.0, "iterations": 2},
            byzfl.CenteredClipping(L=2, tau=3.0),
        ),
        ("clip", {"norm": 4.0}, byzfl.Clipping(4.0)),
        ("arc", {}, byzfl.ARC(3)),
        ("nnm", {}, byzfl.NNM(3)),
    ],
)
def test_agreement_with_byzfl(name, options, theirs):
    result = (
        stepped(name, **options)[0]
        if name in STEPS
        else apply(name, **options).aggregate[0].numpy()
    )
    assert result == pytest.approx(theirs(UPDATES.copy()), abs=1e-4)


@pytest.mark.parametrize("rule", PASSIVE)
def test_steps_chain_before_any_rule(rule):
    chain = Chain(steps=(STEPS["arc"](), STEPS["nnm"]()), rule=DEFENSES[rule]())
    outcome = judge(
        chain, UPDATES, reference=torch.tensor(REFERENCE), trusted=lambda: torch.tensor(ROOT)
    )
    assert outcome.aggregate.mean() > 0.1


def test_bucketing_keeps_f_rechecks_the_condition_and_shares_verdicts():
    chain = Chain(steps=(STEPS["bucketing"](),), rule=DEFENSES["multi-krum"]())
    with pytest.raises(ConditionError, match="n = 8, f = 3"):
        chain.check(15)
    assert {27, 28, 29} <= refused_by(judge(chain, sample(clients=30)))
    with pytest.raises(HedgerowError, match="follows each client"):
        Chain(steps=chain.steps, rule=DEFENSES["specshield"]())


@pytest.mark.parametrize("name", PASSIVE)
@settings(max_examples=5)
@given(seed=st.integers(0, 99), order=st.permutations(range(15)))
def test_client_order_does_not_matter_and_inputs_stay_untouched(name, seed, order):
    updates = sample(seed)
    first, second = apply(name, updates), apply(name, updates[order])
    assert (updates == sample(seed)).all()
    assert first.aggregate.numpy() == pytest.approx(second.aggregate.numpy(), abs=1e-6)
    assert refused_by(first) == {order[place] for place in refused_by(second)}


@pytest.mark.parametrize("name", PASSIVE)
@settings(max_examples=3)
@given(seed=st.integers(0, 99))
def test_float32_stays_accurate_when_updates_are_a_thousandth_of_the_weights(name, seed):
    updates = (sample(seed) / 1000).astype(np.float32)
    narrow, wide = apply(name, updates), apply(name, updates.astype(float))
    assert refused_by(narrow) == refused_by(wide)
    assert norm(narrow.aggregate - wide.aggregate) < 1e-4 * norm(wide.aggregate)


@pytest.mark.parametrize("name", PASSIVE)
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_identical_updates_are_all_that_comes_out(name, value):
    result = apply(name, np.full((15, 60), value)).aggregate
    assert result.numpy() == pytest.approx(value / 2 if name == "fltrust" else value, abs=0.05)
