"""The robust mean behind the probe, for attackers who do train.

Unlike the probe, it needs an honest majority among the clients that reach it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from hedgerow.defenses.inbox import squared_distances

# Multiples of the median among the proven clients.
_REFUSE_NORM = 10.0
_CLIP_NORM = 2.0
_CAP_WEIGHT = 2.0
_COPY_DISTANCE = 0.25

_MEMORY = 0.9
_OPPOSED_MADS = 3.0
_FEW = 5


@dataclass(frozen=True)
class Blend:
    coefficients: Tensor
    """The aggregate is the updates' sum with these factors."""
    oversized: Tensor
    opposed: Tensor
    headings: Tensor


def blend(gram: Tensor, claimed: Tensor, headings: Tensor) -> Blend:
    """Weigh updates, given their inner products, example counts and past headings."""
    norms = gram.diagonal().sqrt()
    typical = norms[norms > 0].median() if norms.any() else norms.new_ones(())
    oversized = norms > _REFUSE_NORM * typical
    votes = _votes(gram) * ~oversized
    gram = gram.where(~(oversized[:, None] | oversized), 0.0)

    shrink = (_CLIP_NORM * typical / norms).clamp(max=1)
    # Near convergence honest updates cancel out, so a round counts only as far as they agree.
    cosines = _cosines(gram, votes * (headings >= 0))
    headings = _MEMORY * headings + cosines.median().clamp(min=0) * cosines
    centre = headings.median()
    # The MAD of a few clients is itself uncertain, so their limit is wider.
    spread = 1.4826 * (headings - centre).abs().median() * (1 + _FEW / len(headings))
    opposed = (headings < 0) & (headings < centre - _OPPOSED_MADS * spread) & ~oversized

    weights = votes * ~opposed * claimed.clamp(max=_CAP_WEIGHT * claimed.median())
    return Blend((shrink * weights / weights.sum()).nan_to_num(0.0), oversized, opposed, headings)


def _votes(gram: Tensor) -> Tensor:
    """Give near-copies one vote between them. Refusing them would let a mimic oust its victim."""
    distances = squared_distances(gram).sqrt().fill_diagonal_(torch.inf)
    close = _COPY_DISTANCE * distances.min(dim=1).values.median()
    return 1 / (1 + (distances < close).sum(dim=1).double())


def _cosines(gram: Tensor, votes: Tensor) -> Tensor:
    """Each update's cosine with the sum of the other updates' directions."""
    norms = gram.diagonal().sqrt()
    cosines = (gram / norms / norms[:, None]).nan_to_num(0.0)
    others = votes.repeat(len(votes), 1).fill_diagonal_(0)
    lengths = ((others @ cosines) * others).sum(dim=1).sqrt()
    return ((others * cosines).sum(dim=1) / lengths).nan_to_num(0.0, 0.0, 0.0)
