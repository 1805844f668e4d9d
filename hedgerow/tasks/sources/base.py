"""What every reader takes and returns: examples as they were found, not yet encoded."""

import csv
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import floor, log10, prod
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hedgerow.errors import HedgerowError
from hedgerow.settings import Settings, UserPath
from hedgerow.tasks.partitions import Indices
from hedgerow.tasks.schema import MAX_SIDE, Form, MisfitError, tidy

Features = NDArray[np.float32]
Names = NDArray[np.object_]
FormT = TypeVar("FormT", bound=Form)

log = logging.getLogger("hedgerow.data")


class SourceSettings(Settings):
    """The `data.*` settings that say what to read."""

    name: str = "digits"
    path: UserPath | None = None
    test_path: UserPath | None = None
    label: str = "label"
    classes: str | None = None
    features: str | None = None
    ignore: str | None = None
    categorical: str | None = None
    client_column: str | None = None
    client_folders: bool = False
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    image_size: int | None = Field(None, ge=1, le=MAX_SIDE)
    repo: str | None = None
    subset: str | None = None
    test_split: str | None = None

    @property
    def class_names(self) -> list[str]:
        return names_in(self.classes)

    def required_path(self) -> Path:
        if self.path is None:
            raise HedgerowError(f"data.name = {self.name!r} needs data.path")
        return Path(self.path)


class Inputs(Protocol):
    def describe(self, rows: Indices, least: int) -> Form:
        """Fit a form to `rows`, revealing nothing that fewer than `least` of them share."""

    def encode(self, form: Form, rows: Indices) -> Features: ...


@dataclass(frozen=True)
class Pool:
    """Some `rows` of `inputs`, each with its class's name and perhaps its client's."""

    inputs: Inputs
    rows: Indices
    labels: Names
    owners: Names | None = None

    @classmethod
    def of(
        cls, inputs: Inputs, labels: Iterable[str], owners: Iterable[str] | None = None
    ) -> "Pool":
        names = np.fromiter(labels, object)
        clients = None if owners is None else np.fromiter(owners, object)
        return cls(inputs, np.arange(len(names)), names, clients)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: Indices | NDArray[np.bool_] | slice) -> "Pool":
        owners = None if self.owners is None else self.owners[places]
        return Pool(self.inputs, self.rows[places], self.labels[places], owners)


@dataclass(frozen=True)
class Source:
    train: Pool
    test: Pool | None = None
    classes: Sequence[str] = ()
    """The whole list, if the data set states one."""


class TooLargeError(HedgerowError):
    """The data would not fit in memory."""


def require_memory(size: int, what: str, remedy: str) -> None:
    """Refuse to take more than half of the free memory, since training needs the rest."""
    import psutil

    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # In a container, psutil still reports the host.
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if size > free / 2:
        raise TooLargeError(
            f"{what} would take {size / 2**30:,.1f} GiB, over half of the {free / 2**30:,.1f} GiB "
            f"of free memory: {remedy}"
        )


def blank_features(count: int, form: Form) -> Features:
    require_memory(
        4 * count * prod(form.shape),
        f"{count:,} examples of shape {form.shape}",
        "use fewer (data.max-train, data.max-test) or smaller ones",
    )
    return np.zeros((count, *form.shape), np.float32)


def expect(form: Form, kind: type[FormT]) -> FormT:
    if not isinstance(form, kind):
        held = kind.__name__.lower()
        raise MisfitError(f"the schema's inputs are of kind {form.kind!r}, but these are {held!r}")
    return form


def mean_and_std(values: NDArray[Any]) -> tuple[float, float]:
    """Round both to the deviation's second digit: enough to scale by, too little to solve for."""
    if values.min() == values.max():
        return float(f"{values.flat[0]:.6g}"), 0.0
    mean, std = float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64))
    digits = 1 - floor(log10(std or 1))
    return round(mean, digits), round(std, digits)


def names_in(text: str | None) -> list[str]:
    """Split a setting such as `age, "weight, kg"`."""
    return list(
        filter(None, map(tidy, next(csv.reader([tidy(text or "")], skipinitialspace=True))))
    )
