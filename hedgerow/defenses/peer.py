"""What a gossiping node has that a server lacks: a model of its own, and data."""

from abc import abstractmethod
from typing import ClassVar

from hedgerow.defenses.base import Context, Defense, Local, Outcome
from hedgerow.defenses.inbox import Inbox
from hedgerow.errors import HedgerowError
from hedgerow.late import Tensor, torch


class PeerDefense(Defense):
    """A rule made for gossip. Its inbox holds whole models, each node's own in the first place."""

    modes = ("gossip",)
    needs_a_nonzero_start: ClassVar[bool] = False

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        if context.local is None:
            raise HedgerowError(
                f"{self.name} needs a node's own model and data: wrap it in AtServer"
            )
        return self.mix(inbox, context, context.local)

    @abstractmethod
    def mix(self, inbox: Inbox, context: Context, local: Local) -> Outcome: ...


def neighbours(inbox: Inbox) -> Tensor:
    """The places heard, but for the node's own."""
    heard = inbox.heard.clone()
    heard[:, 0] = False
    return heard


def distances_from_own(models: Tensor) -> Tensor:
    """Receivers x places. One too large for the models' type is infinite."""
    distances: Tensor = torch.linalg.vector_norm(models - models[:, :1], dim=2)
    return distances


def lower_median(values: Tensor, counted: Tensor) -> Tensor:
    """A column of each row's lower median over the places counted; zero where none is."""
    return (
        values.masked_fill(~counted, torch.nan)
        .nanmedian(dim=1, keepdim=True)
        .values.nan_to_num(0.0)
    )


def blend_with_own(inbox: Inbox, kept: Tensor, own_share: float) -> Tensor:
    """Mix each node's own model with the mean of those kept, if there are any."""
    coefficients = (1 - own_share) * kept / kept.sum(dim=1, keepdim=True).clamp(min=1)
    return pull_towards(inbox, coefficients)


def pull_towards(inbox: Inbox, coefficients: Tensor) -> Tensor:
    """Return own + the sum of coefficient * (neighbour - own)."""
    coefficients = coefficients * neighbours(inbox)
    coefficients[:, 0] = 1 - coefficients.sum(dim=1)
    return inbox.combine(coefficients)
