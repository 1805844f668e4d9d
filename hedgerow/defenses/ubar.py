from pydantic import Field, PositiveInt

from hedgerow.defenses.base import Context, Local, Outcome, share_of
from hedgerow.defenses.inbox import Inbox, ranks
from hedgerow.defenses.peer import (
    PeerDefense,
    blend_with_own,
    distances_from_own,
    layers_of,
    neighbours,
)


class Ubar(PeerDefense):
    """Keeps those of the nearest neighbours whose local loss is no worse (Guo et al., 2021)."""

    name = "ubar"
    shortlist: float = Field(0.4, gt=0, le=1)
    own_share: float = Field(0.5, ge=0, lt=1)
    samples: PositiveInt = 32

    def mix(self, inbox: Inbox, context: Context, local: Local) -> Outcome:
        others = neighbours(inbox)
        length = share_of(others.sum(dim=1, keepdim=True), self.shortlist).clamp(min=1)
        near = others & (ranks(distances_from_own(inbox), others) < length)
        scores = local.score(layers_of(inbox, context.layout), "loss", self.samples, 1.0)
        # The best on the shortlist is among the good ones if there are any, and is kept if not.
        kept = near & ((scores >= scores[:, :1]) | (ranks(-scores, near) == 0))
        return Outcome(
            blend_with_own(inbox, kept, self.own_share),
            {"not among the nearest": ~near, "a higher loss than the node's own": near & ~kept},
        )
