"""Gossip rules and attacks, for several receivers at once, against one-node definitions."""

from math import exp

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import norm as gaussian

from hedgerow.attacks import ATTACKS, EdgeView
from hedgerow.defenses import DEFENSES, Context, Inbox
from hedgerow.defenses.base import Local

GENERATOR = torch.Generator().manual_seed(0)
MODELS = 1 + 0.25 * torch.randn(10, 400, generator=GENERATOR).double()
MODELS = 1 + (MODELS - 1) * torch.linspace(0.3, 1.2, 10)[:, None]
SOURCES = torch.stack([torch.randperm(10, generator=GENERATOR)[:8] for _ in range(3)])
HEARD = torch.arange(8) < torch.tensor([[8], [7], [5]])
WEIGHTS = torch.nn.functional.normalize(
    (0.5 + torch.rand(3, 8, generator=GENERATOR).double()) * HEARD, p=1
)
GOSSIP_RULES = [
    name for name, rule in DEFENSES.items() if "gossip" in rule.modes and name != "oracle"
]
norm = np.linalg.norm


def score(models, *_):
    return models[..., 0].sigmoid()


def mix(name, models=MODELS, heard=HEARD, state=None, scorer=score, step=0.1, **options):
    inbox = Inbox(models, range(10), SOURCES, heard, WEIGHTS)
    before = models[SOURCES[:, 0]] - step * torch.eye(400)[1]
    context = Context(3, before, None, b"", state=state or {}, local=Local(10, scorer))
    return DEFENSES[name](**options)(inbox, context)


def lpe_tsr_paper(x, w):
    scores = score(torch.tensor(x)).numpy()
    kept = scores > scores.mean()
    return softmax(scores[kept] / 0.1) @ x[kept]


def clipped_gossip(x, w):
    return x[0] + sum(
        wj * (xj - x[0]) * min(1, 5 / norm(xj - x[0])) for xj, wj in zip(x[1:], w[1:], strict=True)
    )


def balance(x, w):
    near = [xj for xj in x[1:] if norm(xj - x[0]) <= 0.36 * exp(-0.3) * norm(x[0])]
    return (x[0] + np.mean(near, axis=0)) / 2 if near else x[0]


def ubar(x, w):
    near = sorted(x[1:], key=lambda xj: norm(xj - x[0]))[: max(1, int(0.4 * (len(x) - 1)))]
    good = [xj for xj in near if xj[0] >= x[0][0]] or [max(near, key=lambda xj: xj[0])]
    return (x[0] + np.mean(good, axis=0)) / 2


def ios(x, w):
    for _ in range(2):
        farthest = 1 + norm(x[1:] - np.average(x, 0, w), axis=1).argmax()
        x, w = np.delete(x, farthest, 0), np.delete(w, farthest)
    return np.average(x, 0, w)


def trimmed(x, w):
    return np.vstack([x[:1], np.sort(x[1:], axis=0)[1:-1]]).mean(0)


@pytest.mark.parametrize(
    ("name", "options", "definition"),
    [
        ("fedavg", {}, lambda x, w: w @ x),
        ("lpe-tsr-paper", {}, lpe_tsr_paper),
        ("clipped-gossip", {"radius": 5.0}, clipped_gossip),
        ("balance", {"gamma": 0.36}, balance),
        ("ubar", {}, ubar),
        ("ios", {"assumed_count": 2}, ios),
        ("trimmed-mean", {"assumed_count": 1}, trimmed),
    ],
)
def test_rules(name, options, definition):
    for row, result in enumerate(mix(name, **options).aggregate):
        places = HEARD[row]
        expected = definition(MODELS[SOURCES[row, places]].numpy(), WEIGHTS[row, places].numpy())
        assert result.numpy() == pytest.approx(expected, abs=1e-6)


def test_among_good_neighbours_the_default_is_a_softmax_of_scores():
    result = mix("lpe-tsr", step=1.0).aggregate[0].numpy()
    models = MODELS[SOURCES[0]]
    assert result == pytest.approx(np.average(models, 0, WEIGHTS[0] * score(models).exp()))


def test_even_a_majority_moves_a_node_only_twenty_of_its_own_steps():
    models = MODELS + 1000
    models[SOURCES[0, 0]] = 1.0
    moved = mix("lpe-tsr", models).aggregate[0] - 1
    assert 0 < moved.norm() <= 20 * 0.1


@pytest.mark.parametrize("name", GOSSIP_RULES)
@pytest.mark.parametrize("value", [0.0, 2.0])
@pytest.mark.parametrize("alone", [False, True])
def test_ties_and_empty_neighbourhoods_leave_the_model_as_it_is(name, value, alone):
    heard = HEARD & (torch.arange(8) == 0) if alone else HEARD
    models = torch.full_like(MODELS, value)
    outcome = mix(name, models, heard, scorer=lambda m, *_: torch.ones(m.shape[:2]), step=0.0)
    assert outcome.aggregate.numpy() == pytest.approx(value)
    assert all(tensor.isfinite().all() for tensor in outcome.state.values())


@pytest.mark.parametrize(
    "name", ["lpe-tsr", "clipped-gossip", "balance", "ubar", "ios", "median", "krum"]
)
def test_the_largest_floats_move_nobody_far(name):
    models = MODELS.float()
    models[SOURCES[0, 1]] = 3e38
    outcome = mix(name, models)
    assert outcome.aggregate[0].abs().max() < 3
    assert all(tensor[0].isfinite().all() for tensor in outcome.state.values())


HOSTILE = HEARD & torch.tensor(
    [[0, 1, 0, 0, 0, 1, 0, 0], [0, 0, 1, 0, 0, 0, 0, 0], [0, 1, 1, 1, 0, 0, 0, 0]], dtype=torch.bool
)


NOISE = torch.randn(int(HOSTILE.sum()), 400, generator=GENERATOR)


def forge(name, **options):
    inbox = Inbox(MODELS, range(10), SOURCES, HEARD & ~HOSTILE, WEIGHTS)
    attack = ATTACKS[name](**{**ATTACKS[name].gossip_defaults, **options})
    return attack.per_receiver(
        EdgeView(inbox, HOSTILE, lambda: torch.eye(400)[:3], lambda: NOISE, 1, None, None)
    ).numpy()


@pytest.mark.parametrize("row", range(3))
def test_attacks(row):
    honest = (HEARD & ~HOSTILE)[row]
    x, w = MODELS[SOURCES[row, honest]].numpy(), WEIGHTS[row, honest].numpy()
    theirs = WEIGHTS[row, HOSTILE[row]].sum().item()
    assert forge("sign-flip")[row] == pytest.approx(-10 * x.mean(0))
    assert forge("scale", factor=0.6)[row] == pytest.approx(0.6 * x.mean(0))
    assert forge("own-classes")[row] == pytest.approx(x.mean(0) + 30 * np.eye(400)[row])
    assert not forge("same-value").any()
    assert w @ x + theirs * forge("isolation")[row] == pytest.approx(x[0])
    assert forge("dissensus")[row] == pytest.approx(x[0] - 1.5 * w @ (x - x[0]) / theirs)
    usual = np.sort(norm(x[1:] - x[0], axis=1))[(len(x) - 2) // 2]
    assert norm(forge("creep")[row] - x.mean(0)) == pytest.approx(usual / 2)
    assert (forge("creep", sideways=True)[row] - x.mean(0)) @ x[0] == pytest.approx(0, abs=1e-9)

    degree, attackers = int(HEARD[row].sum()) - 1, int(HOSTILE[row].sum())
    supporters = (degree + 1) // 2 - attackers
    z = gaussian.ppf((degree - supporters) / degree) if supporters > 0 else 1.5
    std = x[1:].std(0, ddof=1) if len(x) > 2 else 0
    assert forge("lie")[row] == pytest.approx(x[1:].mean(0) + z * std)


def test_gaussian_noise_is_fresh_on_each_edge():
    noise = forge("gaussian")
    assert len(noise) == HOSTILE.sum()
    assert (noise.mean(), noise.std()) == pytest.approx((0, 30), abs=1.5)
