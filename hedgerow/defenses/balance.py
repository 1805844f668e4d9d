from math import exp

from pydantic import Field, NonNegativeFloat, PositiveFloat

from hedgerow.defenses.base import Context, Local, Outcome
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.peer import (
    PeerDefense,
    blend_with_own,
    distances_from_own,
    neighbours,
    own_models,
)
from hedgerow.late import linalg


class Balance(PeerDefense):
    """Accepts neighbours within a shrinking share of the node's norm (Fang et al., 2024)."""

    name = "balance"
    needs_a_nonzero_start = True
    gamma: PositiveFloat = 0.3
    kappa: NonNegativeFloat = 1.0
    own_share: float = Field(0.5, ge=0, lt=1)

    def mix(self, inbox: Inbox, context: Context, local: Local) -> Outcome:
        share = self.gamma * exp(-self.kappa * context.round / local.rounds)
        near = (
            distances_from_own(inbox)
            <= share * linalg.vector_norm(own_models(inbox), dim=1)[:, None]
        )
        mixed = blend_with_own(inbox, near & neighbours(inbox), self.own_share)
        return Outcome(mixed, {"far from the node's own model": ~near})
