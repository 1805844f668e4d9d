"""Takes and returns the memory of a round's updates, which is most of what a server holds."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hedgerow.late import Tensor, torch

# As torch aligns its own tensors. MKL rounds differently at other addresses.
_ALIGNMENT = 64


def empty_matrix(rows: int, columns: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """NumPy asks for huge pages, which are five times as quick to fill as torch's small ones."""
    room = np.empty(rows * columns * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray((rows, columns), dtype, room, offset=-room.ctypes.data % _ALIGNMENT)


def empty_rows(count: int, like: Tensor) -> Tensor:
    """Return `count` unwritten rows of the length, type and device of those in `like`."""
    if not like.is_cpu:
        return like.new_empty(count, like.shape[-1])
    return torch.from_numpy(empty_matrix(count, like.shape[-1], like.numpy().dtype))


def return_freed_memory() -> None:
    """glibc keeps freed pieces of up to 32 MB for itself, which no larger array can use."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
