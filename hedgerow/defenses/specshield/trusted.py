"""Asks the server's own few examples which clients help, where no majority can be relied on."""

from collections.abc import Callable

import torch
from torch import Tensor

_NUDGE = 0.1
_LARGEST = 3.0


def gains(
    loss: Callable[[Tensor], float], ahead: Tensor, updates: list[Tensor], lengths: Tensor
) -> Tensor:
    """How far each update lowers the trusted loss, in multiples of the median change.

    The loss is taken `ahead`, where the aggregate would lead: an update that undoes what the
    others overdo then gains, and no update is blamed for what its own skew would do alone.
    """
    base = loss(ahead)
    changes = torch.tensor(
        [
            base - loss(ahead + _NUDGE * length * update)
            for update, length in zip(updates, lengths.tolist(), strict=True)
        ],
        dtype=torch.float64,
    ).nan_to_num(-torch.inf, 0.0, -torch.inf)
    return (changes / changes.abs().median()).nan_to_num(0.0).clamp(-_LARGEST, _LARGEST)
