"""Moves arrays into and out of Flower's records. What comes out may come from anyone."""

from collections.abc import Mapping
from functools import lru_cache
from io import BytesIO
from math import prod
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, RecordDict
from numpy.lib import format as npy
from numpy.typing import NDArray
from torch import Tensor

from hedgerow.layout import Arrays, Slot

_NUMPY = "numpy.ndarray"
_PREAMBLE = 10  # magic string, version and header length of an .npy file of version 1


def to_record(arrays: Arrays) -> ArrayRecord:
    record = ArrayRecord()
    for name, array in arrays.items():
        dtype, header = _describe(array.shape, array.dtype)
        record[name] = Array(dtype, array.shape, _NUMPY, _encoded(array, header))
    return record


def from_record(record: ArrayRecord) -> dict[str, NDArray[Any]]:
    return {name: from_array(array) for name, array in record.items()}


def to_tensors(record: ArrayRecord) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in from_record(record).items()}


def from_tensors(tensors: Mapping[str, Tensor]) -> ArrayRecord:
    return to_record({name: tensor.cpu().numpy() for name, tensor in tensors.items()})


def model_key(content: RecordDict) -> str:
    """The key of the model in a message that we or a trusted app made."""
    return next(key for key, record in content.items() if isinstance(record, ArrayRecord))


def checked_array(array: Array, slot: Slot, finite: bool = True) -> NDArray[Any]:
    """Return an array of the slot's shape and type, or raise `ValueError`."""
    try:
        values = from_array(array)
    except (ValueError, TypeError) as error:
        raise ValueError(f"is unreadable: {error}") from error
    if values.shape != slot.shape:
        raise ValueError(f"has shape {values.shape}, not {slot.shape}")
    if values.dtype != slot.dtype:
        # NumPy and scikit-learn clients change a float's width without meaning to.
        if not values.dtype.kind == slot.dtype.kind == "f":
            raise ValueError(f"has type {values.dtype}, not {slot.dtype}")
        with np.errstate(over="ignore"):
            values = values.astype(slot.dtype)
    if finite and not np.isfinite(values).all():
        raise ValueError("is not finite")
    return values


def from_array(array: Array) -> NDArray[Any]:
    """Return a read-only view of an array's bytes, or raise `ValueError`.

    Unlike `Array.numpy`, this copies nothing and allocates nothing on the word of a header.
    """
    if array.stype != _NUMPY:
        raise ValueError("it is not serialised as a NumPy array")
    data = array.data
    start = _PREAMBLE + int.from_bytes(data[_PREAMBLE - 2 : _PREAMBLE], "little")
    shape, by_column, dtype, length = _parse_header(data[:start])
    if len(data) - start != length:
        raise ValueError("its length does not match its header")
    return np.ndarray(shape, dtype, data, start, None, "F" if by_column else "C")


def _encoded(array: NDArray[Any], header: bytes) -> bytes:
    """What `from_array` gave goes back without a copy, if its header is the one we would write."""
    source = array.base
    if (
        isinstance(source, bytes)
        and len(source) == len(header) + array.nbytes
        and source.startswith(header)
        and array.flags.c_contiguous
    ):
        return source
    return b"".join((header, np.ascontiguousarray(array).data))


# Every client's arrays have the same few headers, which are slow to write and to parse.
@lru_cache(maxsize=512)
def _describe(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[str, bytes]:
    stream = BytesIO()
    npy.write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return str(dtype), stream.getvalue()


@lru_cache(maxsize=512)
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    """The shape, whether columns come first, the type, and how many bytes must follow."""
    stream = BytesIO(header)
    try:
        npy.read_magic(stream)
        shape, by_column, dtype = npy.read_array_header_1_0(stream)
    except Exception as error:  # the header is Python source, which can fail in any way
        raise ValueError("its header is damaged") from error
    if dtype.kind not in "biuf":
        raise ValueError("it does not hold real numbers")
    if min(shape, default=0) < 0:
        raise ValueError("its length does not match its header")
    return shape, by_column, dtype, prod(shape) * dtype.itemsize
