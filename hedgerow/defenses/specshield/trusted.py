"""Asks the server's own few examples which clients help, where no majority can be relied on."""

from collections.abc import Callable

import torch
from torch import Tensor

from hedgerow.defenses.inbox import ranks

GROUP = 4
"""A group holds one client in so many: the smallest honest share that can be found."""

_LARGEST = 3.0


def gains(loss_after: Callable[[Tensor], float], likeness: Tensor) -> Tensor:
    """How much better than usual the trusted loss is after the groups that each client is in.

    One client's update says little, since its skew alone raises the loss. So each client is tried
    with those most like it: skew averages out there, and what colluders share does not.
    """
    everyone = torch.ones_like(likeness, dtype=torch.bool)
    size = max(1, len(likeness) // GROUP)
    groups = (ranks(-likeness.clone().fill_diagonal_(2), everyone) < size).double()
    losses = likeness.new_tensor([loss_after(group / size) for group in groups])
    losses = losses.nan_to_num(1e30, 1e30)
    usual = losses.median()
    scores = ((usual - losses) / (usual - losses).abs().median()).nan_to_num(0.0)
    scores = scores.clamp(-_LARGEST, _LARGEST)
    return (scores + scores @ groups / groups.sum(dim=0)) / 2
