from pydantic import PositiveFloat, PositiveInt

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.geometry import shrinkage
from hedgerow.defenses.inbox import Inbox
from hedgerow.late import torch


class CenteredClipping(Defense):
    """Clips updates around the last aggregate, and averages (Karimireddy, He and Jaggi, 2021)."""

    name = "centered-clipping"
    radius: PositiveFloat | None = None
    """By default the median distance from the centre, since no one size suits every model."""
    iterations: PositiveInt = 1

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        last = context.state.get("centre")
        centre = (torch.zeros_like(context.reference) if last is None else last).to(inbox.updates)
        for _ in range(self.iterations):
            distances = inbox.norms(centre)
            shares = shrinkage(distances, self.radius or distances.median()) / len(distances)
            centre = inbox.combine(shares)[0].add_(centre, alpha=float(1 - shares.sum()))
        return Outcome(centre[None], state={"centre": centre})
