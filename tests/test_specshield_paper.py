"""Algorithm 1 and the bounds on epsilon, against the paper's equations."""

from math import log, sqrt

import numpy as np
import pytest
import pywt
import torch
from scipy.stats import entropy, zscore
from sklearn.cluster import DBSCAN
from sklearn.decomposition import PCA

from hedgerow.defenses.specshield.budget import Budget
from hedgerow.defenses.specshield.paper import SpecShieldPaper
from hedgerow.errors import HedgerowError
from tests.federation import judge, refused_by

GENERATOR = torch.Generator().manual_seed(0)
REFERENCE = torch.randn(256, generator=GENERATOR).double()
UPDATES = 0.01 * REFERENCE.flip(0) * (1 + 0.01 * torch.randn(12, 256, generator=GENERATOR))
ANSWERS = UPDATES + torch.cat([REFERENCE.square().expand(5, -1), torch.zeros(7, 256)])
PRINTED = {
    "scale_features": "none",
    "radius": 1.0,
    "min_samples": 3,
    "noise": "refuse",
    "rank_on": "raw",
}


def detect(silent=(), context=None, **options):
    sent = []

    def ask(clients, models):
        sent.append(models)
        return ANSWERS, [client not in silent for client in clients]

    defense = SpecShieldPaper(**{**PRINTED, "epsilon": 0.02, **options})
    return judge(defense, UPDATES, ask=ask, reference=REFERENCE, **(context or {})), sent


def features(model):
    bands = pywt.wavedec(model / np.linalg.norm(model), "db4", "periodization", level=3)
    return np.array([(b**2).sum() for b in bands] + [entropy(b**2) for b in bands])


@pytest.mark.parametrize("before", ["global", "sent", "upload"])
def test_it_is_algorithm_1(before):
    outcome, [sent] = detect(before=before, aggregate="probed")
    assert torch.allclose(sent, REFERENCE + 0.02 * (-UPDATES).sign())
    starts = {"global": REFERENCE.expand(12, -1), "sent": sent, "upload": REFERENCE + UPDATES}[
        before
    ]
    uploads = sent + ANSWERS
    changes = np.array(
        [features(b.numpy()) - features(a.numpy()) for a, b in zip(starts, uploads, strict=True)]
    )
    labels = DBSCAN(1.0, min_samples=3).fit_predict(
        PCA(2).fit_transform(zscore(changes).clip(-5, 5))
    )
    best = max(set(labels) - {-1}, key=lambda label: (changes[labels == label] ** 2).sum(1).mean())
    assert refused_by(outcome) == set(np.flatnonzero(labels != best)) == set(range(5, 12))
    assert torch.allclose(REFERENCE + outcome.aggregate[0], uploads[labels == best].mean(0))
    assert outcome.notes[0]["profile"] == pytest.approx(changes[0])


@pytest.mark.parametrize(("choice", "rows"), [("probe-removed", ANSWERS), ("unprobed", UPDATES)])
def test_what_is_averaged(choice, rows):
    assert torch.allclose(detect(aggregate=choice)[0].aggregate[0], rows[:5].mean(0))


@pytest.mark.parametrize(("noise", "refused"), [("refuse", 12), ("admit", 0), ("cluster", 0)])
def test_noise_points(noise, refused):
    assert len(refused_by(detect(noise=noise, radius=1e-9)[0])) == refused


def test_a_verdict_stands_until_the_next_detection_round():
    first, _ = detect(silent={0}, detect_every=2)
    second, sent = detect(detect_every=2, context={"round": 2, "state": first.state})
    assert not sent
    assert refused_by(second) == refused_by(first) == {0, *range(5, 12)}


CONSTANTS = {"tolerance": 2.0, "smoothness": 4.0, "step_size": 0.1, "steps": 5, "residual": 0.3}
CONSTANTS |= {"mu": 0.5, "noise": 0.7, "step_bound": 0.2, "failure": 0.01}
DEVIATION = sqrt(2 * 0.1**2 * 0.7**2 * 5 * log(100)) + 0.2 * log(100) / 3


@pytest.mark.parametrize(
    ("equation", "loss"),
    [
        (25, lambda e: 0.3 + e * 16 * 4 * 0.95**5),
        (36, lambda e: 0.3 + sqrt(2 * 0.5 * 0.3) * e * 16 * 0.95**5),
        (37, lambda e: e * 16 * 4 + DEVIATION),
        (42, lambda e: 0.3 + e * 16 * 4 + DEVIATION),
    ],
)
def test_each_bound_spends_exactly_the_tolerance_and_sets_the_probe(equation, loss):
    _, [sent] = detect(budget=Budget(equation=equation, **CONSTANTS))
    assert loss((sent - REFERENCE).abs().max().item()) == pytest.approx(2.0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"residual": 3.0}, "used up"),
        ({"step_size": 0.3}, "1 / smoothness"),
        ({"mu": 0.0}, "no bound"),
    ],
)
def test_an_impossible_budget_says_why(change, message):
    with pytest.raises(HedgerowError, match=message):
        SpecShieldPaper(budget=Budget(equation=36, **CONSTANTS | change))
