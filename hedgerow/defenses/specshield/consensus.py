"""Finds the clients that get along best, and measures everyone against that core.

The core has a fixed size, so that no minority can become the standard by being more of one mind.
"""

from hedgerow.late import Tensor, torch

_PASSES = 3
_OUTSIDER_SAY = 0.5
_CAMP = 0.5
# Quantiles of all pairs. Just over half of them can join two camps.
_FRIENDLY, _CLOSEST = 0.6, 0.9
_CROWD, _ALIKE = 6, 0.15
_NOISE = 0.8


def room(views: list[Tensor]) -> Tensor:
    """Each client's distance from a sixth of the others, as a multiple of the median client's."""
    count = max(1, len(views[0]) // _CROWD)
    distances = [
        (1 - view.clone().fill_diagonal_(-1).topk(count).values[:, -1]).clamp(min=_ALIKE)
        for view in views
    ]
    return torch.stack([distance / distance.median() for distance in distances]).amin(dim=0)


def majority(view: Tensor, votes: Tensor, debts: Tensor) -> Tensor:
    """Mark just over half: those on good terms with the most others, now and in the past."""
    core = torch.ones_like(votes)
    for _ in range(_PASSES):
        # Agreement counts only up to a middling pair's, so colluders gain nothing by being closer.
        terms = _agreement(view, (core + _OUTSIDER_SAY) * votes, ceiling=_FRIENDLY)
        scores = ((terms - terms.median()) / terms.std()).nan_to_num(0.0).clamp(-2, 1)
        core = best(scores - 2 * (1 - votes) - debts, len(votes) // 2 + 1)
    return core


def best(scores: Tensor, count: int) -> Tensor:
    return (scores.argsort(descending=True, stable=True).argsort() < count).to(scores)


def accord(
    view: Tensor, overlap: Tensor | None, core: Tensor, votes: Tensor, typical: Tensor
) -> Tensor:
    """1 for a client that agrees with the core as those marked `typical` do, and 0 for not at all.

    A client is answerable only for data of a kind that the core holds too. The unit widens near
    convergence, where the core's own members hardly agree.
    """
    agreement = _agreement(view, core * votes, _CLOSEST)
    camp = _CAMP * (_agreement(view, 1 - core) - agreement).clamp(min=0)
    usual, inside = (agreement - camp)[typical].median(), core > 0
    spread = _pairs(view[inside][:, inside]).std(correction=0) + 1 / inside.sum() ** 1.5
    unit, familiar = usual.maximum(_NOISE * spread), torch.ones_like(agreement)
    if overlap is not None:
        shared = _agreement(overlap, core)
        familiar = (shared / shared[typical].median()).nan_to_num(1.0).clamp(0, 1)
    return 1 - familiar.square() * ((usual + camp * familiar) * familiar - agreement) / unit


def _pairs(view: Tensor) -> Tensor:
    return view[~torch.eye(len(view), dtype=torch.bool)]


def _agreement(view: Tensor, weights: Tensor, ceiling: float = 1.0) -> Tensor:
    """Each client's weighted mean over the others, with pairs cut at that quantile of all pairs."""
    pairs = _pairs(view)
    limit = pairs.kthvalue(max(1, round(ceiling * len(pairs)))).values
    shares = weights.repeat(len(view), 1).fill_diagonal_(0)
    return ((view.minimum(limit) * shares).sum(dim=1) / shares.sum(dim=1)).nan_to_num(0.0)
