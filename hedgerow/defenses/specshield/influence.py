"""Bounds each client's share of the aggregate, whatever it sends and whatever it claims."""

from hedgerow.defenses.geometry import shrinkage, usual_size
from hedgerow.defenses.inbox import squared_distances
from hedgerow.defenses.specshield.scene import Scene
from hedgerow.late import Tensor, torch

LEAST_SAY = 0.05
CLIP_NORM = 1.5
"""As a multiple of the usual size."""
CLEAR_OPPOSITION = -0.3
_IDLE_NORM, _LEAST_BUSY = 0.6, 0.01
# The share of the clients who claim most, and how many times that share of the weight they get.
_HEAVIEST, _HEAVIEST_GAIN = 0.4, 1.5
_COPY_DISTANCE, _CROWDED = 0.25, 0.75
# Ranges of accord, over which trust is gained, and any say at all.
_TRUST, _TOLERANCE = (0.5, 0.85), (CLEAR_OPPOSITION, 0.1)
# A share of the clients, or among few of them a handful: there, skew alone makes that many dissent.
_DISSENT, _HANDFUL = 0.15, 5.0


def ramp(values: Tensor, ends: tuple[float, float]) -> Tensor:
    """From 0 at the first end to 1 at the second."""
    return ((values - ends[0]) / (ends[1] - ends[0])).clamp(0, 1)


def votes_of(gram: Tensor, room: Tensor) -> Tensor:
    """Near-copies and crowds share their votes. Refusing them would let mimics oust a victim."""
    distances = squared_distances(gram).sqrt().fill_diagonal_(torch.inf)
    close = _COPY_DISTANCE * distances.min(dim=1).values.median()
    copies = 1 + (distances < close).sum(dim=1).double()
    return (1 / copies).minimum((room / _CROWDED).square().clamp(min=2 / len(room)))


def say_of(accord: Tensor) -> Tensor:
    """A few dissenters may be right, and keep their say. The more there are, the less is left."""
    trust = ramp(accord, _TRUST)
    dissent = 1 - trust
    few = max(_DISSENT * len(accord), _HANDFUL)
    share = (few / dissent.sum()).clamp(max=1).square()
    return trust + dissent * share * ramp(accord, _TOLERANCE)


def coefficients(scene: Scene, core: Tensor, say: Tensor, debt: Tensor) -> Tensor:
    """The factor of each update in the aggregate."""
    counts = _capped(scene.claimed)
    # What is claimed beyond the median counts only with a clean record.
    counts = counts.minimum(counts.median()).lerp(counts, say * (1 - debt).clamp(min=0))
    shrink = shrinkage(scene.norms, CLIP_NORM * scene.usual)
    # An update with nothing in it would only water the others down.
    substance = scene.likeness.substance if scene.likeness else torch.ones_like(say)
    sizes = shrink * scene.norms / scene.usual * substance / usual_size(substance[core > 0])
    busy = (sizes / _IDLE_NORM).clamp(_LEAST_BUSY, 1)
    weights = say * busy * counts
    return (shrink * weights / weights.sum()).nan_to_num(0.0)


def _capped(claimed: Tensor) -> Tensor:
    """Cut the counts at the highest of them that keeps the heaviest clients within their share."""
    ordered, count = claimed.sort().values, len(claimed)
    heaviest = max(1, round(_HEAVIEST * count))

    def totals(counts: Tensor) -> Tensor:
        """Their sum under each possible cap."""
        below = torch.searchsorted(counts, ordered)
        return (
            torch.cat([counts[:1] * 0, counts.cumsum(0)])[below] + (len(counts) - below) * ordered
        )

    fair = totals(ordered[-heaviest:]) <= _HEAVIEST_GAIN * heaviest / count * totals(ordered)
    return claimed.clamp(max=ordered[fair].max())
