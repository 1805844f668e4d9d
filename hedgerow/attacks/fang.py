from math import sqrt
from typing import Literal

from hedgerow.attacks.base import Attack, View
from hedgerow.attacks.search import gram_with, krum_model
from hedgerow.defenses.inbox import squared_distances
from hedgerow.late import Tensor, torch

_STRETCH = 2.0
_SMALLEST_STEP = 1e-5


class Fang(Attack):
    """Moves every weight against its honest direction of travel (Fang et al., 2020)."""

    name = "fang"
    omniscient = True
    target: Literal["trimmed-mean", "krum"] = "trimmed-mean"

    def __call__(self, view: View) -> Tensor:
        return _against_krum(view) if self.target == "krum" else _beyond_the_extremes(view)


def _beyond_the_extremes(view: View) -> Tensor:
    rising = view.mean > 0
    edge = view.by_columns(lambda block, at: block.amin(0).where(rising[at], block.amax(0)))
    beyond = (edge / _STRETCH).where(rising == (edge > 0), edge * _STRETCH)
    shares = view.draw(torch.rand)
    return torch.lerp(edge, beyond, shares, out=shares)


def _against_krum(view: View) -> Tensor:
    push = -view.mean.sign()
    gram = gram_with(view, push)
    ranks, step = krum_model(gram, view.attackers), _upper_bound(view, gram[:-1, :-1])
    while step >= _SMALLEST_STEP and ranks(step).min() > 0:
        step /= 2
    return step * push


def _upper_bound(view: View, gram: Tensor) -> float:
    margin = view.clients - 2 * view.attackers - 1
    if margin <= 0:
        return 1.0  # the bound holds for a minority only
    nearest = squared_distances(gram).sqrt().sort().values[:, : len(gram) - 1].sum(dim=1)
    return float(nearest.min() / margin + gram.diagonal().max().sqrt()) / sqrt(len(view.mean))
