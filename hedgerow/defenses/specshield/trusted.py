"""Asks the server's own few examples which clients help, where no majority can be relied on."""

from collections.abc import Callable
from math import isfinite

from hedgerow.defenses.base import Context
from hedgerow.defenses.inbox import Inbox, ranks
from hedgerow.errors import HedgerowError
from hedgerow.late import Tensor, torch

GROUP = 4
"""A group holds one client in so many: the smallest honest share that can be found."""

_LARGEST, _WORST_LOSS = 3.0, 1e30

LossAfter = Callable[[Tensor], float]
"""Gives the trusted loss once the updates are added with these factors."""


def loss_after(inbox: Inbox, context: Context) -> LossAfter | None:
    if (evaluate := context.evaluate) is None:
        return None
    if not isfinite(now := evaluate(context.reference)[0]):
        raise HedgerowError(f"the global model's loss on the trusted set is {now}")

    def loss(factors: Tensor) -> float:
        found = evaluate(context.reference + inbox.combine(factors.to(inbox.weights))[0])[0]
        return found if isfinite(found) else _WORST_LOSS

    return loss


def gains(loss: LossAfter, likeness: Tensor) -> Tensor:
    """How much better than usual the trusted loss is after the groups that each client is in.

    One client's update says little, since its skew alone raises the loss. So each client is tried
    with those most like it: skew averages out there, and what colluders share does not.
    """
    everyone = torch.ones_like(likeness, dtype=torch.bool)
    size = max(1, len(likeness) // GROUP)
    groups = (ranks(-likeness.clone().fill_diagonal_(2), everyone) < size).double()
    losses = likeness.new_tensor([loss(group / size) for group in groups])
    usual = losses.median()
    scores = ((usual - losses) / (usual - losses).abs().median()).nan_to_num(0.0)
    scores = scores.clamp(-_LARGEST, _LARGEST)
    return (scores + scores @ groups / groups.sum(dim=0)) / 2
