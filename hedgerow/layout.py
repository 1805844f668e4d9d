"""How a model's named arrays map onto the flat vector that defences and attacks work on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]

_RUNNING_STATISTICS = (
    "running_mean",
    "running_var",
    "moving_mean",
    "moving_variance",
    "batch_stats",
)


@dataclass(frozen=True)
class Slot:
    """One named array of a model."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_weight: bool = True
    """False for running statistics and counters, which no gradient moves."""
    is_mask: bool = False
    """True for an array with infinities in it, such as an attention mask. It is never changed."""

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True)
class Layout:
    """A model's arrays in order. Only the weights go into its vector."""

    slots: tuple[Slot, ...]

    @classmethod
    def of(cls, arrays: Arrays, unscored: Collection[str] = ()) -> "Layout":
        masks = {name for name, array in arrays.items() if np.isinf(array).any()}
        statistics = {*unscored, *masks, *_running_statistics(arrays)}
        return cls(
            tuple(
                Slot(
                    name,
                    a.shape,
                    a.dtype,
                    a.dtype.kind == "f" and name not in statistics,
                    name in masks,
                )
                for name, a in arrays.items()
            )
        )

    @cached_property
    def spans(self) -> dict[Slot, slice]:
        """Where each weight array lies in the vector."""
        spans, start = {}, 0
        for slot in self.slots:
            if slot.is_weight:
                spans[slot] = slice(start, start + slot.size)
                start += slot.size
        return spans

    @cached_property
    def size(self) -> int:
        return sum(slot.size for slot in self.spans)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The vector's type: float32, or wider if a weight is."""
        return reduce(np.promote_types, (slot.dtype for slot in self.spans), np.dtype("float32"))

    def flatten(self, arrays: Arrays, out: NDArray[Any] | None = None) -> NDArray[Any]:
        vector = np.empty(self.size, self.dtype) if out is None else out
        for slot, span in self.spans.items():
            vector[span] = arrays[slot.name].reshape(-1)
        return vector

    def unflatten(self, vector: NDArray[Any], buffers: Arrays) -> dict[str, NDArray[Any]]:
        """Rebuild a model in its own types, taking all that is not a weight from `buffers`."""
        with np.errstate(over="ignore"):  # whoever keeps the result checks that it is finite
            return {
                slot.name: vector[self.spans[slot]]
                .reshape(slot.shape)
                .astype(slot.dtype, copy=False)
                if slot.is_weight
                else buffers[slot.name]
                for slot in self.slots
            }


def _running_statistics(arrays: Arrays) -> list[str]:
    names, values = list(arrays), list(arrays.values())
    found = [name for name in names if any(mark in name for mark in _RUNNING_STATISTICS)]
    # Where arrays are only numbered, torch's BatchNorm shows as four like vectors and a counter.
    for end in range(4, len(names)):
        shapes = {array.shape for array in values[end - 4 : end]}
        is_counter = values[end].shape == () and values[end].dtype.kind == "i"
        if names[end].isdecimal() and is_counter and [len(shape) for shape in shapes] == [1]:
            found += names[end - 2 : end]
    return found
