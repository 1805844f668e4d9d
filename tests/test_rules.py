"""The baseline rules, against their definitions and independent implementations."""

import numpy as np
import pytest
import torch
from flwr.serverapp.strategy.multikrum import select_multikrum
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import trim_mean
from sklearn.cluster import MeanShift, estimate_bandwidth

from hedgerow.defenses import DEFENSES, Context, Inbox
from hedgerow.defenses.mean_shift import mean_shift
from hedgerow.defenses.sorting import sorted_rows
from hedgerow.defenses.steps import STEPS
from hedgerow.errors import ConditionError, HedgerowError
from tests.federation import content, judge, refused_by

RULES = ["fedavg", "median", "trimmed-mean", "krum", "multi-krum"]
updates_st = st.builds(
    lambda seed, n, d: np.random.default_rng(seed).normal(size=(n, d)).astype(np.float32),
    st.integers(0, 2**32),
    st.integers(6, 25),
    st.integers(2, 40),
)


def aggregate(name, updates, weights=None, **options):
    return judge(DEFENSES[name](**options), updates, weights).aggregate[0].numpy()


@given(updates_st)
def test_coordinate_rules_match_numpy_and_scipy(updates):
    weights = list(range(1, len(updates) + 1))
    expected = {
        "fedavg": np.average(updates, axis=0, weights=weights),
        "median": np.median(updates, axis=0),
        "trimmed-mean": trim_mean(updates, 0.2, axis=0),
    }
    for name, value in expected.items():
        assert aggregate(name, updates, weights) == pytest.approx(value, abs=1e-5)


@given(updates_st)
def test_krum_selects_what_flower_selects(updates):
    contents = [content({"w": update}) for update in updates]
    assumed = len(updates) // 5
    for name, kept in (("krum", 1), ("multi-krum", len(updates) - assumed)):
        chosen = select_multikrum(contents, assumed, kept)
        rows = {row for row, c in enumerate(contents) if any(c is pick for pick in chosen)}
        outcome = judge(DEFENSES[name](), updates)
        assert refused_by(outcome) == set(range(len(updates))) - rows
        assert outcome.aggregate[0].numpy() == pytest.approx(updates[list(rows)].mean(0), abs=1e-5)


@pytest.mark.parametrize("name", RULES)
def test_many_receivers_each_get_what_a_server_would(name):
    generator = torch.Generator().manual_seed(0)
    updates = torch.randn(12, 9000, generator=generator)
    sources = torch.stack([torch.randperm(12, generator=generator)[:9] for _ in range(4)])
    heard = torch.arange(9) >= torch.tensor([[0], [1], [2], [4]])
    inbox = Inbox(updates, range(12), sources, heard, torch.ones(4, 9))
    together = DEFENSES[name]()(inbox, Context(1, None, None, b"")).aggregate
    for receiver in range(4):
        alone = aggregate(name, updates[sources[receiver][heard[receiver]]])
        assert together[receiver].numpy() == pytest.approx(alone, abs=1e-5)


@pytest.mark.parametrize("name", RULES[1:])
def test_robust_rules_shrug_off_the_largest_floats(name):
    updates = np.random.default_rng(0).normal(size=(10, 5)).astype(np.float32)
    updates[0], updates[7] = 3e38, -3e38
    assert np.abs(aggregate(name, updates)).max() < 3


@pytest.mark.parametrize("length", range(1, 19))
def test_rows_of_every_length_are_sorted(length):
    rows = torch.randn(2, 6000, length, generator=torch.Generator().manual_seed(0))
    assert torch.equal(sorted_rows(rows), rows.sort().values)


def test_krum_names_its_condition():
    with pytest.raises(ConditionError, match=r"n >= 2f \+ 3, but n = 6, f = 2"):
        DEFENSES["krum"](assumed_fraction=0.4).check(6)


def test_the_oracle_averages_the_honest_and_must_be_told():
    updates = np.array([[1.0], [100.0], [4.0]])
    outcome = judge(
        DEFENSES["oracle"](), updates, [2, 5, 1], revealed=torch.tensor([[False, True, False]])
    )
    assert (outcome.aggregate.item(), refused_by(outcome)) == (pytest.approx(2), {1})
    with pytest.raises(HedgerowError, match="must be told"):
        aggregate("oracle", updates)


@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
def test_arithmetic_over_many_blocks_agrees_with_float64(scale):
    generator = torch.Generator().manual_seed(0)
    updates = scale * torch.randn(9, 150_001, generator=generator)
    updates[8] = updates[7]  # colluders
    inbox, wide = Inbox.at_server(updates), updates.double()
    gram, factors = wide @ wide.T, torch.rand(9, generator=generator)

    def close(found, expected, digits):
        return (found - expected).abs().max() <= 10**-digits * expected.abs().max()

    assert close(inbox.gram()[0], gram, 12)
    assert close(inbox.gram(rough=True)[0], gram, 5)
    assert close(inbox.project(updates[0]), gram[0], 12)
    assert close(inbox.distances()[0], torch.cdist(wide, wide).square(), 10)
    for used in (factors, factors * (torch.arange(9) == 4)):
        assert close(inbox.combine(used)[0], used.double() @ wide, 5)
    part = inbox.only(inbox.sources > 2)
    assert close(part.combine(factors[3:])[0], factors[3:].double() @ wide[3:], 5)
    assert close(part.middle_mean(torch.tensor([1]))[0], wide[3:].sort(0).values[1:-1].mean(0), 5)
    if scale >= 1:
        assert close(inbox.norms(), wide.norm(dim=1), 5)
        assert close(inbox.norms(updates[0]), (wide - wide[0]).norm(dim=1), 5)


@pytest.mark.parametrize("name", STEPS)
def test_a_step_writes_over_the_updates_only_if_they_are_disposable(name):
    original = torch.randn(11, 60_000, generator=torch.Generator().manual_seed(0))
    updates, context = original.clone(), Context(1, None, None, b"")
    apart, _ = STEPS[name]()(Inbox.at_server(updates), context)
    assert torch.equal(updates, original)
    over, _ = STEPS[name]()(Inbox.at_server(updates, disposable=True), context)
    assert over.updates.data_ptr() == updates.data_ptr()
    assert torch.equal(over.updates, apart.updates)


def test_a_rule_runs_on_several_cores_in_inference_mode():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with torch.inference_mode():
            updates = torch.randn(5, 200_000)
            median = Inbox.at_server(updates).middle_mean(torch.tensor([2]))
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(median[0], updates.median(dim=0).values)


@pytest.mark.parametrize("size", range(2, 13))
def test_a_bucket_of_the_largest_floats_has_a_finite_mean(size):
    inbox = Inbox.at_server(torch.full((size, 1500), torch.finfo(torch.float32).max))
    pooled, _ = STEPS["bucketing"](bucket_size=size)(inbox, Context(1, None, None, b""))
    assert pooled.updates.isfinite().all()


@pytest.mark.parametrize("count", [4, 7, 20, 50, 160])
@pytest.mark.parametrize("seed", range(4))
def test_mean_shift_labels_as_scikit_learn_does(count, seed):
    generator = np.random.default_rng(seed)
    points = generator.normal(size=(count, 3)) + generator.integers(3, size=(count, 1)) * 2 * seed
    points[: count // 4] = points[0]
    bandwidth = estimate_bandwidth(points, quantile=0.5) or 1e-6
    expected = MeanShift(bandwidth=bandwidth, bin_seeding=count > 100).fit_predict(points)
    assert mean_shift(points).tolist() == expected.tolist()
