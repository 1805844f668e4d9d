"""The honest updates that omniscient attackers see, held once for a round and never copied."""

import warnings
from io import BytesIO
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord
from numpy.lib import format as npy
from numpy.typing import NDArray
from torch import Tensor

from hedgerow.layout import Layout
from hedgerow.records import from_array, to_record


class Leak:
    """Each client's latest update, as a row of an .npy file in memory.

    Flower's arrays are immutable bytes. `BytesIO` lends its own, and writes in place again once
    nobody holds them.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout, self._file = layout, BytesIO()
        self._rows: dict[int, int] = {}
        self._start = self._write_header(1)
        self._row_bytes = layout.size * layout.dtype.itemsize

    def clear(self) -> None:
        self._rows = {}

    def write(self, client: int, update: Tensor) -> None:
        self._put(self._rows.setdefault(client, len(self._rows)), update.numpy())

    def record(self, attackers: int) -> ArrayRecord:
        if not self._rows:  # a sample can hold no honest client, whose update is then taken as zero
            self._put(0, np.zeros(self._layout.size, self._layout.dtype))
        rows = max(1, len(self._rows))
        self._file.truncate(self._write_header(rows) + rows * self._row_bytes)
        record = to_record({"ids": np.array([*self._rows]), "attackers": np.array(attackers)})
        shape, stype = (rows, self._layout.size), record["ids"].stype
        record["updates"] = Array(str(self._layout.dtype), shape, stype, self._file.getvalue())
        return record

    def _put(self, row: int, update: NDArray[Any]) -> None:
        self._file.seek(self._start + row * self._row_bytes)
        self._file.write(update.data)

    def _write_header(self, rows: int) -> int:
        """Return its length, which NumPy pads to be the same for any number of rows."""
        shape, dtype = (rows, self._layout.size), self._layout.dtype.str
        self._file.seek(0)
        npy.write_array_header_1_0(
            self._file, {"descr": dtype, "fortran_order": False, "shape": shape}
        )
        return self._file.tell()


def read_leak(record: ArrayRecord) -> tuple[Tensor, list[int], int]:
    """Return the updates, which must not be changed, their clients, and how many attack."""
    # torch has no read-only tensors, and warns of that. No attack changes its view.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        updates = torch.from_numpy(from_array(record["updates"]))
    return updates, from_array(record["ids"]).tolist(), int(from_array(record["attackers"]))
