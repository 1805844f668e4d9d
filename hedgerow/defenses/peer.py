"""What a gossiping node has that a server lacks: a model of its own, and data."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import reduce
from typing import ClassVar

from hedgerow.defenses.base import Context, Defense, Local, Outcome
from hedgerow.defenses.columns import column_blocks, sum_blocks
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.sorting import sorted_rows
from hedgerow.errors import HedgerowError
from hedgerow.late import Tensor, linalg, torch
from hedgerow.layout import Layout

# Blocks of fewer columns would cost more to gather than to measure.
_NARROWEST = 1024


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


def own_models(inbox: Inbox) -> Tensor:
    return inbox.updates.index_select(0, inbox.sources[:, 0])


def layers_of(inbox: Inbox, layout: Layout) -> list[Tensor]:
    """Receivers x places x numbers for each array, so that its products need no second copy."""
    return [inbox.gather(span) for span in layout.spans.values()]


def joint_norms(parts: Iterable[Tensor]) -> Tensor:
    """The norms of vectors that come in parts. One too large for their type is infinite."""
    squares = (linalg.vector_norm(part, dim=-1).square_() for part in parts)
    total: Tensor = reduce(torch.add, squares)
    return total.sqrt_()


def distances_from_own(inbox: Inbox) -> Tensor:
    """Receivers x places. One too large for the models' type is infinite."""
    updates = inbox.updates

    def squares(columns: slice) -> Tensor:
        block = inbox.gather(columns)
        norms: Tensor = linalg.vector_norm(block.sub_(block[:, :1].clone()), dim=2)
        return norms.square_()

    blocks = column_blocks(updates.shape[1], inbox.sources.numel(), updates.device, _NARROWEST)
    return sum_blocks(squares, blocks, updates.device).to(updates.dtype).sqrt_()


def lower_median(values: Tensor, counted: Tensor) -> Tensor:
    """Along the last dimension, over the places counted that are numbers; zero where none is."""
    skipped = values.isnan().logical_or_(~counted)
    middle = (values.shape[-1] - 1 - skipped.sum(dim=-1, keepdim=True)) >> 1
    ordered = sorted_rows(values.masked_fill(skipped, torch.inf))
    return ordered.gather(-1, middle.clamp(min=0)).masked_fill_(middle < 0, 0).nan_to_num_()


def blend_with_own(inbox: Inbox, kept: Tensor, own_share: float) -> Tensor:
    """Mix each node's own model with the mean of those kept, if there are any."""
    coefficients = (1 - own_share) * kept / kept.sum(dim=1, keepdim=True).clamp(min=1)
    return pull_towards(inbox, coefficients)


def pull_towards(inbox: Inbox, coefficients: Tensor) -> Tensor:
    """Return own + the sum of coefficient * (neighbour - own)."""
    coefficients = coefficients * neighbours(inbox)
    coefficients[:, 0] = 1 - coefficients.sum(dim=1)
    return inbox.combine(coefficients)
