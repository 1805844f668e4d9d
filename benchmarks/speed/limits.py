"""What this machine needs for the bare operations that rules are made of."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from benchmarks.speed.bench import seconds_of
from hedgerow.cores import on_each_core, serial_blas


@dataclass(frozen=True)
class Work:
    """What a rule must do to n updates of d float32 weights, in units of all of them."""

    passes: float = 0
    """Readings or writings."""
    products: float = 0
    """Float32 products with an n x n matrix. A Gram matrix is half of one, or one in float64."""
    sorts: float = 0
    """Sortings of each coordinate's n values."""
    draws: float = 0
    """Normal deviates, from one generator."""

    def seconds(self, clients: int, size: int) -> float:
        """The sum of the parts, each at the best rate that was measured for it alone."""
        numbers = clients * size
        return numbers * (
            self.passes * _reading(numbers)
            + self.products * 2 * clients * _operation()
            + self.sorts * _sorting(clients)
            + self.draws * _drawing()
        )


def describe(clients: int, size: int) -> str:
    return (
        f"Limits measured: {4e-9 / _reading(clients * size):.0f} GB/s read, "
        f"{1e-9 / _operation():.0f} float32 GFLOP/s, and "
        f"{1e-6 / _sorting(clients):.0f} million numbers a second sorted in rows of {clients}.\n"
    )


@cache
def _reading(numbers: int) -> float:
    rows = np.ones((64, numbers // 64), np.float32)
    ones, parts = np.ones(rows.shape[1], np.float32), np.array_split(rows, torch.get_num_threads())
    ways = (lambda: torch.from_numpy(rows).sum(), lambda: _shared(lambda part: part @ ones, parts))
    return min(map(_best, ways)) / rows.size


@cache
def _operation() -> float:
    square, cores = np.ones((1024, 1024), np.float32), torch.get_num_threads()
    return _best(lambda: _shared(square.dot, [square.copy()] * cores)) / (2 * 1024**3 * cores)


@cache
def _sorting(length: int) -> float:
    rows = np.random.default_rng(0).random((2**17 // length, length), np.float32)

    def sort(times: int) -> None:
        for _ in range(times):
            np.sort(rows)

    cores = torch.get_num_threads()
    return _best(lambda: _shared(sort, [20] * cores)) / (20 * cores * rows.size)


@cache
def _drawing() -> float:
    room = torch.empty(2**18)
    return _best(room.normal_) / len(room)


def _shared(work: Callable, pieces: list) -> None:
    with serial_blas():
        list(on_each_core(work, pieces, torch.device("cpu")))


def _best(work: Callable[[], object]) -> float:
    return min(seconds_of(work) for _ in range(7))
