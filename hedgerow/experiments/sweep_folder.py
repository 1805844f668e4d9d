"""A sweep's folder: the grid in `sweep.json`, and a run folder for each cell. Needs no torch."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from hedgerow.errors import HedgerowError
from hedgerow.experiments.saved_run import SavedRun
from hedgerow.storage.files import make_folder, replace_file

FORMAT = 1
MANIFEST = "sweep.json"
CELLS = "cells"

Value = str | bool | int | float
Status = Literal["completed", "stalled", "failed", "unfinished", "pending"]
RESULTS: tuple[Status, ...] = ("completed", "stalled")
"""A run that an attack has stalled is a result too."""


class Cell(BaseModel):
    name: Annotated[str, Field(pattern=r"^[\w-]+$")]
    """Its folder's name. Cells with the same config share one."""
    labels: dict[str, Value]
    """Its place on each axis."""
    keys: dict[str, Any]
    """Its whole config, as dotted keys."""


class Sweep(BaseModel):
    title: str
    axes: dict[str, list[Value]]
    overrides: dict[str, Any]
    """What `--set` changed."""
    cells: list[Cell]


@dataclass(frozen=True)
class Attempt:
    """How the last try at a cell ended."""

    status: Status
    error: str | None = None
    worker: str | None = None
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    warnings: tuple[str, ...] = ()
    """What its worker said on reading the data, which only a worker's first cell does."""


class CellFolder:
    """A cell's run folder as it is at first reading, and beside it the last attempt."""

    def __init__(self, sweep: Path, name: str) -> None:
        self.path = sweep / CELLS / name
        self._attempt_file = sweep / CELLS / f"{name}.json"

    @cached_property
    def summary(self) -> dict[str, Any] | None:
        return SavedRun(self.path).summary()

    @cached_property
    def attempt(self) -> Attempt | None:
        attempt: Attempt | None = _read(self._attempt_file, _ATTEMPT)
        return attempt

    @property
    def status(self) -> Status:
        try:
            summary, ended = self.summary, self.attempt.status if self.attempt else None
        except HedgerowError:  # one damaged cell must not hold up the others
            return "failed"
        if summary and summary["status"] == "completed":
            return "completed"
        if ended == "failed":
            return "failed"
        if summary:
            return "stalled" if ended == "stalled" else "unfinished"
        return "pending"

    def record(self, attempt: Attempt | None) -> None:
        if attempt is None:
            self._attempt_file.unlink(missing_ok=True)
        else:
            _write(self._attempt_file, asdict(attempt))


def is_sweep(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def read_sweep(path: Path) -> Sweep:
    manifest = _read(path / MANIFEST, _OBJECT)
    if manifest is None:
        raise HedgerowError(f"{path} is not a sweep: it has no {MANIFEST}")
    if manifest.get("format") != FORMAT:
        raise HedgerowError(
            f"the sweep in {path} has format {manifest.get('format')!r}, "
            f"and this release reads {FORMAT}"
        )
    try:
        return Sweep.model_validate(manifest)
    except ValidationError as error:
        raise _damaged(path / MANIFEST, error) from error


def write_sweep(path: Path, sweep: Sweep) -> None:
    _write(path / MANIFEST, {"format": FORMAT, **sweep.model_dump()})


_OBJECT, _ATTEMPT = TypeAdapter(dict[str, Any]), TypeAdapter(Attempt)


def _read(file: Path, adapter: TypeAdapter[Any]) -> Any:
    try:
        return adapter.validate_json(file.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        raise _damaged(file, error) from error


def _damaged(file: Path, error: ValidationError) -> HedgerowError:
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))
    return HedgerowError(f"{file} is damaged: {place} {first['msg']}".replace(":  ", ": "))


def _write(file: Path, content: Mapping[str, Any]) -> None:
    make_folder(file.parent)
    replace_file(file, f"{json.dumps(content, indent=1)}\n".encode())
