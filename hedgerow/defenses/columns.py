"""Works through wide matrices in blocks of columns, so that no rule copies all the updates."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from math import prod
from typing import TypeVar

import numpy as np

from hedgerow.cores import on_each_core, serial_blas
from hedgerow.late import Tensor, torch

Result = TypeVar("Result")

_BLOCK_NUMBERS = {"cpu": 2**18, "cuda": 2**26}
# Not the number of cores, so that sums round alike on every machine.
_STRIPES = 16


def column_blocks(size: int, height: int, device: torch.device, least: int = 1) -> list[slice]:
    """Cut `size` columns of `height` numbers each into blocks that fit a core's cache."""
    width = max(least, _BLOCK_NUMBERS[device.type] // max(height, 1))
    return [slice(first, first + width) for first in range(0, size, width)]


def fill_blocks(out: Tensor, work: Callable[[slice], Tensor], blocks: list[slice]) -> Tensor:
    """Write each block's result to the same columns of `out`, which `work` may be reading."""

    def fill(stripe: list[slice]) -> None:
        for columns in stripe:
            out[:, columns] = work(columns)

    with serial_blas():
        list(_by_stripes(fill, blocks, out.device))
    return out


def sum_blocks(
    work: Callable[[slice], Tensor], blocks: list[slice], device: torch.device
) -> Tensor:
    """Add up the blocks' results in float64."""

    def add(stripe: list[slice]) -> Tensor:
        first = work(stripe[0]).double()
        return reduce(torch.Tensor.add_, map(work, stripe[1:]), first)

    with serial_blas():
        return reduce(torch.Tensor.add_, _by_stripes(add, blocks, device))


def gram_by_blocks(
    block_of: Callable[[slice], Tensor], shape: Sequence[int], device: torch.device, least: int = 1
) -> Tensor:
    """The inner products of the rows of a matrix, or of each in a stack, given block by block."""

    def work(columns: slice) -> Tensor:
        block = block_of(columns)
        return product(block, block.mT)

    # Wider than tall, or summing the blocks' Gram matrices would be much of the work.
    blocks = column_blocks(shape[-1], prod(shape[:-1]), device, max(least, 4 * shape[-2]))
    return sum_blocks(work, blocks, device)


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, for the work on a block."""
    if not left.is_cpu or (left.dim() > 2 and len(left) > 1):
        return left @ right
    # Unlike torch, NumPy computes only half of a matrix times its own transpose.
    with np.errstate(all="ignore"):
        return torch.from_numpy(left.numpy() @ right.numpy())


def _by_stripes(
    work: Callable[[list[slice]], Result], blocks: list[slice], device: torch.device
) -> Iterator[Result]:
    """Hand a core many blocks at once, since a hand-over costs as much as a light block."""
    length = -(-len(blocks) // _STRIPES)
    stripes = [blocks[first : first + length] for first in range(0, len(blocks), length)]
    return on_each_core(work, stripes, device)
