"""The robust mean behind the probe, for attackers who do train.

Unlike the probe, it needs an honest majority among the clients that reach it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from hedgerow.defenses import geometry
from hedgerow.defenses.geometry import shrinkage, usual_size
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
    norms: Tensor
    doubted: Tensor
    """Those refused, and those that only this round went clearly against the rest."""


def blend(gram: Tensor, claimed: Tensor, headings: Tensor, absent: Tensor) -> Blend:
    """Weigh updates, given their inner products, example counts and past headings.

    `absent` holds the last norms of proven clients outside this round's sample, in which a
    minority of attackers can be the majority.
    """
    norms = gram.diagonal().sqrt()
    typical = usual_size(torch.cat([norms, absent]))
    oversized = norms > _REFUSE_NORM * typical
    votes = _votes(gram) * ~oversized
    gram = gram.where(~(oversized[:, None] | oversized), 0.0)

    shrink = shrinkage(norms, _CLIP_NORM * typical)
    # Near convergence honest updates cancel out, so a round counts only as far as they agree.
    cosines = _cosines(gram, votes * (headings >= 0))
    headings = _MEMORY * headings + cosines.median().clamp(min=0) * cosines
    opposed = _far_below(headings) & ~oversized

    weights = votes * ~opposed * claimed.clamp(max=_CAP_WEIGHT * claimed.median())
    coefficients = (shrink * weights / weights.sum()).nan_to_num(0.0)
    return Blend(
        coefficients, oversized, opposed, headings, norms, oversized | opposed | _far_below(cosines)
    )


def _far_below(values: Tensor) -> Tensor:
    centre = values.median()
    # The MAD of a few clients is itself uncertain, so their limit is wider.
    spread = 1.4826 * (values - centre).abs().median() * (1 + _FEW / len(values))
    return (values < 0) & (values < centre - _OPPOSED_MADS * spread)


def _votes(gram: Tensor) -> Tensor:
    """Give near-copies one vote between them. Refusing them would let a mimic oust its victim."""
    distances = squared_distances(gram).sqrt().fill_diagonal_(torch.inf)
    close = _COPY_DISTANCE * distances.min(dim=1).values.median()
    return 1 / (1 + (distances < close).sum(dim=1).double())


def _cosines(gram: Tensor, votes: Tensor) -> Tensor:
    """Each update's cosine with the sum of the other updates' directions."""
    cosines = geometry.cosines(gram)
    others = votes.repeat(len(votes), 1).fill_diagonal_(0)
    lengths = ((others @ cosines) * others).sum(dim=1).sqrt()
    return ((others * cosines).sum(dim=1) / lengths).nan_to_num(0.0, 0.0, 0.0)
