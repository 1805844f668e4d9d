"""Each attack against its definition."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from hedgerow.attacks import ATTACKS, View
from hedgerow.attacks.lie import hiding_z
from hedgerow.defenses import DEFENSES
from hedgerow.layout import Layout
from tests.federation import judge, refused_by


def view(honest=16, attackers=4, size=30, spread=1.0):
    generator = torch.Generator().manual_seed(0)

    def rows(count):
        return spread * (torch.randn(count, size, generator=generator, dtype=torch.float64) + 0.5)

    generators = [torch.Generator().manual_seed(seed) for seed in range(attackers)]
    return View(rows(attackers), rows(attackers), rows(honest), attackers, generators)


def craft(name, seen, **options):
    attack = ATTACKS[name](**options)
    layout = Layout.of({"w": seen.sent[:1].numpy()})
    seen = replace(
        seen,
        layout=layout,
        surrogate=lambda: seen.own[0],
        memory=attack.observe(seen),
        train=lambda models, poisoned: seen.own,
    )
    return attack(seen).expand_as(seen.sent)


def refused(rule, seen, crafted):
    return refused_by(
        judge(DEFENSES[rule](), torch.cat([seen.honest, crafted.expand_as(seen.sent)]))
    )


@pytest.mark.parametrize(
    "name",
    [n for n, attack in ATTACKS.items() if "central" in attack.modes() and not attack.rehearses],
)
@pytest.mark.parametrize(("honest", "attackers"), [(40, 10), (25, 25), (5, 45), (1, 9), (1, 1)])
@pytest.mark.parametrize("spread", [1.0, 0.0])
def test_every_attack_is_defined_up_to_nine_in_ten(name, honest, attackers, spread):
    seen = view(honest, attackers, spread=spread)
    before = [seen.sent.clone(), seen.own.clone(), seen.honest.clone()]
    assert craft(name, seen).isfinite().all()
    assert all(map(torch.equal, before, [seen.sent, seen.own, seen.honest]))


@pytest.mark.parametrize(
    ("name", "target"),
    [("fang", "krum"), *(("agr-tailored", t) for t in ("krum", "median", "trimmed-mean"))],
)
def test_other_targets_are_defined_for_a_majority(name, target):
    assert craft(name, view(5, 45), target=target).isfinite().all()


def test_lie():
    assert [hiding_z(50, f) for f in (10, 24, 40)] == pytest.approx([0.2533, 1.426, 1.5], abs=1e-3)
    seen = view()
    expected = seen.honest.numpy().mean(0) - 2 * seen.honest.numpy().std(0, ddof=1)
    assert craft("lie", seen, z=2.0)[0].numpy() == pytest.approx(expected)


def test_the_plain_attacks():
    seen = view(size=5000)
    mean = seen.honest.mean(0)
    assert torch.allclose(craft("ipm", seen, factor=3.0), -3 * mean)
    assert torch.allclose(craft("scale", seen), 10 * seen.own)
    assert torch.allclose(craft("sign-flip", seen), -4 * seen.own)
    assert torch.allclose(craft("train-then-poison", seen), seen.own - 3 * mean)
    assert (seen.sent + craft("same-value", seen, value=7.0)).numpy() == pytest.approx(7)
    noise = craft("gaussian", seen, std=3.0)
    assert noise.std(1).numpy() == pytest.approx(3, rel=0.05)
    assert torch.corrcoef(noise)[0, 1].abs() < 0.05
    assert torch.allclose(craft("fake-response", seen), -2 * mean - 0.001 * seen.sent)


@pytest.mark.parametrize("direction", ["std", "unit", "sign"])
def test_min_max_and_min_sum_sit_exactly_on_their_limits(direction):
    seen = view()
    among = cdist(seen.honest, seen.honest)
    far = cdist(craft("min-max", seen, direction=direction), seen.honest)
    assert far.max() == pytest.approx(among.max())
    crafted = craft("min-sum", seen, direction=direction)
    assert (cdist(crafted, seen.honest)[0] ** 2).sum() == pytest.approx((among**2).sum(1).max())
    along = {"std": seen.honest.std(0), "unit": seen.mean, "sign": seen.mean.sign()}[direction]
    assert torch.cosine_similarity(crafted[0] - seen.mean, along, dim=0) == pytest.approx(-1)


def test_fang_draws_just_beyond_the_honest_extremes():
    seen = view(honest=3, size=400)
    crafted = craft("fang", seen)
    for column, honest in zip(crafted.T, seen.honest.T, strict=True):
        low, high = honest.min(), honest.max()
        if honest.mean() > 0:
            bounds = (low / 2 if low > 0 else 2 * low), low
        else:
            bounds = high, (2 * high if high > 0 else high / 2)
        assert bounds[0] <= column.min() < column.max() <= bounds[1]


def test_fang_gets_krum_to_pick_it():
    seen = view(size=300)
    crafted = craft("fang", seen, target="krum")
    assert torch.equal(crafted[0].sign(), -seen.mean.sign())
    assert not refused("krum", seen, crafted) >= set(range(16, 20))
    assert refused("krum", seen, 2 * crafted) >= set(range(16, 20))


def test_agr_tailored_takes_the_longest_step_that_multi_krum_keeps():
    seen = view()
    crafted = craft("agr-tailored", seen)
    assert max(refused("multi-krum", seen, crafted)) < 16
    assert max(refused("multi-krum", seen, seen.mean + 1.01 * (crafted - seen.mean))) >= 16


@pytest.mark.parametrize("target", ["median", "trimmed-mean"])
def test_agr_tailored_does_all_the_harm_that_a_coordinate_rule_allows(target):
    seen = view()

    def harm(crafted):
        result = judge(DEFENSES[target](), torch.cat([seen.honest, crafted])).aggregate[0]
        return np.linalg.norm(result - seen.mean)

    crafted = craft("agr-tailored", seen, target=target)
    assert harm(crafted) == pytest.approx(harm(seen.mean + 100 * (crafted - seen.mean)), rel=0.01)
