"""One round's updates, as the second line sees them."""

from dataclasses import dataclass
from math import sqrt

from hedgerow.defenses.base import Context
from hedgerow.defenses.geometry import cosines, usual_size
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.specshield.sketch import Likeness, compare, sketch
from hedgerow.late import Tensor, torch
from hedgerow.seeds import torch_generator

# Multiples of the usual size.
_REFUSE_NORM, _FITTED = 10.0, 0.25
_MANY, _MOST_CHANCE = 25, 1.5
_FALL = 0.85  # the usual size may always fall so far in a round


@dataclass(frozen=True)
class Scene:
    """An oversized update counts as zero in all but `norms`."""

    gram: Tensor
    norms: Tensor
    usual: Tensor
    claimed: Tensor
    oversized: Tensor
    likeness: Likeness | None
    """None for a model without a weight matrix."""
    first_layer: Tensor | None

    @classmethod
    def of(
        cls, inbox: Inbox, context: Context, absent: list[float], before: Tensor, honest: float
    ) -> "Scene":
        """`before` is an earlier usual size, or NaN. At least the share `honest` is honest."""
        gram = inbox.gram(rough=True)[0].cpu()
        norms = gram.diagonal().sqrt()
        usual = _usual(torch.cat([norms, norms.new_tensor(absent)]), before)
        surely_honest = norms.quantile(1 - honest, interpolation="lower")
        oversized = norms > _REFUSE_NORM * (
            usual if honest >= 0.5 else usual.maximum(surely_honest)
        )

        rows, scales = inbox.sources[0].cpu(), norms.new_zeros(len(inbox.updates))
        scales[rows] = (~oversized / norms).nan_to_num(0.0, 0.0)
        generator = torch_generator(context.secret, "sketch", context.round)
        sketches = sketch(inbox.updates, scales, rows, context.layout, generator)
        return cls(
            gram.where(~(oversized[:, None] | oversized), 0.0),
            norms,
            usual,
            inbox.weights[0].cpu().double(),
            oversized,
            compare(sketches, generator) if sketches else None,
            sketches[0].cpu() if sketches else None,
        )

    @property
    def skew(self) -> float:
        return self.likeness.skew if self.likeness else 1.0

    def allowing_for_skew(self, measure: Tensor) -> Tensor:
        """Bring a measure that is 1 for the usual client nearer to 1, as far as data differ.

        Among few clients, chance alone makes some differ from the rest.
        """
        chance = min(max(sqrt(_MANY / len(measure)), 1.0), _MOST_CHANCE)
        return 1 + (measure - 1) / (self.skew * chance)

    @property
    def agreement(self) -> Tensor:
        return self.likeness.agreement if self.likeness else cosines(self.gram)


def _usual(norms: Tensor, before: Tensor) -> Tensor:
    """The median norm. Clients whose data is already fitted must not pull it to nothing."""
    busy, floor = norms[norms > _FITTED * before], _FALL * before
    median = usual_size(norms) if norms.any() or floor.isnan() else floor
    return median.fmax(floor.minimum(busy.median()) if len(busy) else floor)
