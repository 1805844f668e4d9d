"""Sorts many short rows, which is most of the work of a median."""

from functools import cache

from hedgerow.late import Tensor, torch

# Up to this length, whole-tensor minima and maxima beat sorting row by row.
_SHORT = 16


def sorted_rows(rows: Tensor) -> Tensor:
    """Return a copy that is sorted along the last dimension."""
    if rows.shape[-1] <= _SHORT and rows.numel() > 10_000:
        places = list(rows.unbind(-1))
        for low, high in _network(len(places)):
            places[low], places[high] = (
                places[low].minimum(places[high]),
                places[low].maximum(places[high]),
            )
        return torch.stack(places, dim=-2).mT
    if not rows.is_cpu:
        return rows.sort().values
    copy = rows.clone(memory_format=torch.contiguous_format)
    copy.numpy().sort()  # NumPy's SIMD sort is ten times torch's speed
    return copy


@cache
def _network(length: int) -> list[tuple[int, int]]:
    """The comparisons of Batcher's odd-even merge sort."""
    powers = [2**exponent for exponent in range((length - 1).bit_length())]
    return [
        (low, low + gap)
        for run in powers
        for gap in reversed(powers[: run.bit_length()])
        for first in range(gap % run, length - gap, 2 * gap)
        for low in range(first, min(first + gap, length - gap))
        if low // (2 * run) == (low + gap) // (2 * run)
    ]
