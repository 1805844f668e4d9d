"""Reads a sweep file, and lays out the points of its grid."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.resources import files
from itertools import product
from math import isfinite, prod
from pathlib import Path
from typing import Any

from hedgerow.errors import HedgerowError, named, unknown
from hedgerow.experiments.dotted import Keys, flatten, read_tables
from hedgerow.experiments.keys import known_keys
from hedgerow.experiments.sweep_folder import Value

MAX_CELLS = 20_000
SWEEPS = {
    file.name.removesuffix(".toml"): file
    for file in sorted(files(__package__).joinpath("papers").iterdir(), key=str)
}

Labels = dict[str, Value]
Axis = list[tuple[Value, Keys]]
"""Each choice's label, and the keys that it sets."""


@dataclass(frozen=True)
class Grid:
    title: str
    base: Keys
    parts: list[dict[str, Axis]]
    """Each part is a product of axes, and the grid is their union."""
    overrides: Keys

    @property
    def axes(self) -> dict[str, list[Value]]:
        found: dict[str, dict[str, Value]] = {}
        for part in self.parts:
            for name, axis in part.items():
                found.setdefault(name, {}).update({spell(label): label for label, _ in axis})
        return {name: list(labels.values()) for name, labels in found.items()}

    def points(self) -> Iterator[tuple[Labels, Keys]]:
        fixed = {k: value for k, value in self.overrides.items() if not k.startswith("sweep.")}
        for part in self.parts:
            for choices in product(*part.values()):
                labels = {name: label for name, (label, _) in zip(part, choices, strict=True)}
                chosen = {key: value for _, keys in choices for key, value in keys.items()}
                yield labels, self.base | chosen | fixed


def read_grid(source: str, overrides: Keys) -> Grid:
    """Read a file, or a sweep that ships in the package."""
    if source.lower().endswith(".toml") or Path(source).is_file():
        return grid_of(Path(source).stem, read_tables(Path(source)), overrides)
    text = named("sweep", source, SWEEPS).read_text("utf-8")
    return grid_of(source, tomllib.loads(text), overrides)


def grid_of(title: str, tables: Mapping[str, Any], overrides: Keys) -> Grid:
    sweep = tables.get("sweep", {})
    parts = []
    for table in sweep if isinstance(sweep, list) else [sweep]:
        if not isinstance(table, dict):
            raise HedgerowError(f"sweep = {table!r}: expected a table of axes")
        part = _overridden(_axes(table), overrides)
        _check_independent(part)
        parts.append(part)
    if not (parts and all(parts)):
        raise HedgerowError(f'{title} needs a [sweep] table with axes, such as "seed" = [1, 2, 3]')
    if (size := sum(prod(map(len, part.values())) for part in parts)) > MAX_CELLS:
        raise HedgerowError(f"the grid has {size:,} cells, and the limit is {MAX_CELLS:,}")
    base = flatten({name: value for name, value in tables.items() if name != "sweep"})
    return Grid(title, base, parts, overrides)


def spell(label: Value) -> str:
    """As a user would type it."""
    return str(label).lower() if isinstance(label, bool) else str(label)


def describe(labels: Labels) -> str:
    return ", ".join(f"{axis}={spell(label)}" for axis, label in labels.items())


def _axes(table: Mapping[str, Any]) -> dict[str, Axis]:
    axes: dict[str, Axis] = {}
    for name, value in table.items():
        if isinstance(value, dict) and value and all(isinstance(v, dict) for v in value.values()):
            found: dict[str, Axis] = {name: [(label, flatten(v)) for label, v in value.items()]}
        else:  # TOML reads an unquoted dotted key as a table
            leaves = flatten({name: value or []})
            found = {key: _plain_axis(key, values) for key, values in leaves.items()}
        if twice := found.keys() & axes.keys():
            raise HedgerowError(f"sweep.{min(twice)} is set twice")
        axes |= found
    return axes


def _plain_axis(key: str, values: object) -> Axis:
    if not (isinstance(values, list) and values and all(map(_is_value, values))):
        raise HedgerowError(
            f"sweep.{key} must be a list of one or more values, or a table of named sets of keys"
        )
    if key not in known_keys():
        raise unknown("key", key, known_keys())
    if len(set(values)) < len(values):  # a repeated seed would pass for a second sample
        raise HedgerowError(f"sweep.{key} lists a value twice")
    return [(value, {key: value}) for value in values]


def _is_value(value: object) -> bool:
    return isfinite(value) if isinstance(value, float) else isinstance(value, Value)


def _overridden(axes: dict[str, Axis], overrides: Keys) -> dict[str, Axis]:
    """`KEY=VALUE` narrows that key's axis to one value, and `sweep.KEY=[...]` replaces it."""
    axes = dict(axes)
    for key, value in overrides.items():
        if swept := re.fullmatch(r"sweep\.(.*)", key):
            if swept[1] in overrides:
                raise HedgerowError(f"--set gives both {swept[1]} and {key}")
            axes[swept[1]] = _plain_axis(swept[1], value)
        elif key in axes:
            axes[key] = _plain_axis(key, [value])
        else:
            for name, axis in axes.items():
                if _names(key, axis):
                    raise HedgerowError(
                        f"--set {key} would falsify the labels of sweep.{name}: "
                        f"choose among them with --only {name}=LABEL"
                    )
    return axes


def _names(key: str, axis: Axis) -> bool:
    """Whether the key is what tells the axis's choices apart."""
    values = {repr(keys[key]) for _, keys in axis if key in keys}
    rest = {repr(sorted((keys | {key: None}).items())) for _, keys in axis}
    return len(values) > 1 or (bool(values) and (len(rest) < len(axis) or key.endswith(".name")))


def _check_independent(axes: Mapping[str, Axis]) -> None:
    owners: dict[str, str] = {}
    for name, axis in axes.items():
        for key in (key for _, keys in axis for key in keys):
            if key in ("out", "resume"):
                raise HedgerowError(f"sweep.{name} sets {key}, which is no setting of a cell")
            if owners.setdefault(key, name) != name:
                raise HedgerowError(f"sweep.{owners[key]} and sweep.{name} both set {key}")
