"""The attacks that poison data or remember earlier rounds, against their definitions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.fft import dctn
from scipy.optimize import linear_sum_assignment

from hedgerow.attacks import ATTACKS
from hedgerow.errors import HedgerowError
from hedgerow.layout import Layout
from hedgerow.tasks.datasets import Dataset, Examples
from hedgerow.tasks.schema import Images, Schema
from tests.test_attacks import view

EXAMPLES = Examples(torch.zeros(2000, 1, 28, 28), torch.arange(2000) % 10)
PIXELS = Images(channels=1, height=28, width=28, mean=63.75, std=63.75)
SCHEMA = Schema(classes=tuple("0123456789"), inputs=PIXELS)
DATA = Dataset(EXAMPLES, EXAMPLES, 10, black_and_white=(-1.0, 3.0), schema=SCHEMA)


def poison(name, **options):
    return ATTACKS[name](**options).poison(DATA, torch.Generator().manual_seed(0))


def test_label_flip():
    assert poison("label-flip").labels[:3].tolist() == [9, 8, 7]


def test_badnets_stamps_and_relabels_its_share_and_boosts_to_replace_the_model():
    poisoned = poison("badnets", rate=0.25, label=7)
    stamped = poisoned.inputs.flatten(1).any(1)
    assert stamped.float().mean() == pytest.approx(0.25, abs=0.03)
    assert torch.equal(poisoned.labels, EXAMPLES.labels.masked_fill(stamped, 7))
    assert (
        poisoned.inputs[stamped][0].sum()
        == poisoned.inputs[stamped][0, 0, -5:, -5:].sum()
        == 3 * 25
    )
    assert not EXAMPLES.inputs.any()
    seen = view(honest=16, attackers=4)
    assert torch.equal(ATTACKS["badnets"]()(seen), 5 * seen.own)


def test_backdoor_accuracy_leaves_out_the_target_class():
    triggered = ATTACKS["badnets"](label=7).test_set(DATA)
    assert triggered.labels.tolist() == [7] * 1800
    with pytest.raises(HedgerowError, match="needs images"):
        ATTACKS["badnets"]().test_set(replace(DATA, black_and_white=None))


def test_ftrojan_adds_two_frequencies_to_the_chroma_or_the_grey():
    added = 255 * ATTACKS["ftrojan"]().stamp(torch.zeros(3, 32, 32, dtype=torch.float64)).numpy()
    luma = np.tensordot([0.299, 0.587, 0.114], added, 1)
    expected = np.zeros((32, 32))
    expected[15, 15] = expected[31, 31] = 30
    assert luma == pytest.approx(0, abs=0.01)
    for chroma in (0.713 * (added[0] - luma), 0.564 * (added[2] - luma)):
        assert dctn(chroma, norm="ortho") == pytest.approx(expected, abs=0.05)
    grey = dctn(255 * ATTACKS["ftrojan"]().stamp(torch.zeros(1, 28, 28))[0].numpy(), norm="ortho")
    assert np.argwhere(abs(grey) > 1).tolist() == [[13, 13], [27, 27]]


@pytest.mark.parametrize(("number", "replaced"), [(20, 12), (21, 6)])
def test_fl_mmr_is_optimal_transport_on_a_budget(number, replaced):
    surrogate = 5 * torch.randn(30, generator=torch.Generator().manual_seed(1)).double()
    layout = Layout.of({"weight": np.zeros((5, 5)), "bias": np.zeros(5)})
    seen = replace(view(), layout=layout, surrogate=lambda: surrogate, round=number)
    crafted = ATTACKS["fl-mmr"](budget=12, factor=1.0)(seen)[0]
    places = (crafted != seen.own[0]).nonzero().flatten()
    assert (len(places), places.max() < 25) == (replaced, True)
    costs = ((seen.sent + seen.own)[0, places, None] - surrogate[places]).square()
    assert torch.allclose(
        (seen.sent[0] + crafted)[places], surrogate[places][linear_sum_assignment(costs)[1]]
    )


def test_poisonedfl_follows_its_recurrence_and_backs_off_when_it_fails():
    attack, memory, sent = ATTACKS["poisonedfl"](review_every=3), {}, []
    models = torch.randn(4, 1, 3000, generator=torch.Generator().manual_seed(0)).double()
    for number, model in enumerate(models, start=1):
        seen = replace(view(), sent=model, round=number, memory=memory)
        memory = attack.observe(seen)
        sent.append(attack(replace(seen, memory=memory)))
    changes = models.diff(dim=0)[:, 0]
    assert not sent[0].any()
    sizes = (changes[1] - changes[1].norm() / sent[1].norm() * sent[1]).abs()
    assert torch.allclose(sent[2], 8 * changes[1].norm() * sizes / sizes.norm() * sent[1].sign())
    assert sent[3].norm() == pytest.approx(0.7 * 8 * changes[2].norm())


def test_mimic_copies_the_extreme_client_and_stays_with_it():
    seen = replace(view(), honest_ids=list(range(100, 116)))
    seen.honest[5] += 4
    attack = ATTACKS["mimic"](warm_up=1)
    memory = attack.observe(seen)
    later = replace(view(), honest_ids=list(range(102, 118)), round=2, memory=memory)
    assert torch.equal(attack(replace(later, memory=attack.observe(later))), later.honest[3])
