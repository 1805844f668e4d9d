from pydantic import PositiveFloat, PositiveInt

from hedgerow.attacks.base import Attack, View
from hedgerow.errors import HedgerowError
from hedgerow.late import Tensor, torch


class FlMmr(Attack):
    """A reconstruction of FL-MMR: some weights take a poisoned model's values, rank for rank."""

    name = "fl-mmr"
    trains = True
    budget: PositiveInt = 5000
    """The most weights to replace in each array."""
    halve_every: PositiveInt = 20
    factor: PositiveFloat = 0.01
    """Scales the surrogate. Ranks are kept, so one of the model's own size does almost no harm."""

    def __call__(self, view: View) -> Tensor:
        if view.surrogate is None or view.layout is None:
            raise HedgerowError("fl-mmr needs a poisoned model of the same shape: give surrogate")
        surrogate, updates = self.factor * view.surrogate().to(view.own), view.own.clone()
        for sent, update, generator in zip(view.sent, updates, view.generators, strict=True):
            for slot, span in view.layout.spans.items():
                if len(slot.shape) < 2:
                    continue
                count = min(slot.size, self.budget) >> (view.round - 1) // self.halve_every
                places = span.start + torch.randperm(slot.size, generator=generator)[:count].to(
                    update.device
                )
                # In one dimension, optimal transport matches values by rank.
                places = places[(sent[places] + update[places]).argsort()]
                update[places] = surrogate[places].sort().values - sent[places]
        return updates
