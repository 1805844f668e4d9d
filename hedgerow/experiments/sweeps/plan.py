"""Turns a grid's points into checked cells, each named after its config."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from hashlib import file_digest, sha256
from pathlib import Path

from hedgerow.errors import HedgerowError, named
from hedgerow.experiments.dotted import Keys, flatten
from hedgerow.experiments.keys import resolve
from hedgerow.experiments.origin import FREE_ON_RESUME
from hedgerow.experiments.sweep_folder import Cell, Sweep
from hedgerow.experiments.sweeps.grid import Grid, Labels, describe, spell
from hedgerow.tasks.datasets import OWN_DATA
from hedgerow.tasks.sources.files import list_files


def plan(grid: Grid, only: Sequence[str] = ()) -> tuple[Sweep, list[Cell]]:
    """Return the whole sweep, and those of its cells that `only` chooses."""
    wanted = _wanted(grid, only)
    swept = {key for part in grid.parts for axis in part.values() for _, k in axis for key in k}
    _content.cache_clear()
    cells, chosen = [], []
    for labels, keys in grid.points():
        is_chosen = all(spell(labels[a]) in wanted[a] for a in wanted if a in labels)
        try:
            cells.append(cell_of(keys, labels, swept))
        except HedgerowError as error:
            if is_chosen:
                raise HedgerowError(f"{describe(labels)}: {error}") from error
        if is_chosen:
            chosen.append(cells[-1])
    if not chosen:
        raise HedgerowError("no cell has all that --only asks for")
    if "data.path" in grid.overrides and len({cell.keys["data.name"] for cell in chosen}) > 1:
        raise HedgerowError("these cells use several data sets: give each as --data NAME=PATH")
    return Sweep(title=grid.title, axes=grid.axes, overrides=grid.overrides, cells=cells), chosen


def cell_of(keys: Keys, labels: Labels, swept: Collection[str] = ()) -> Cell:
    whole = flatten(resolve(keys).tables())
    identity = {key: whole[key] for key in whole if key in swept or key not in FREE_ON_RESUME}
    digest = sha256(json.dumps(identity | _inputs(whole), sort_keys=True).encode()).hexdigest()
    name = f"{whole['defense.name']}_{whole['attack.name']}_{whole['seed']}_{digest[:16]}"
    return Cell(name=name, labels=labels, keys=whole)


def _wanted(grid: Grid, only: Sequence[str]) -> Mapping[str, set[str]]:
    """Read each AXIS=LABEL. Several for one axis are alternatives."""
    wanted: dict[str, set[str]] = {}
    for text in only:
        axis, equals, label = (part.strip() for part in text.partition("="))
        if not equals:
            raise HedgerowError(f"--only takes AXIS=LABEL, not {text!r}")
        named(axis, label, dict.fromkeys(map(spell, named("axis", axis, grid.axes))))
        wanted.setdefault(axis, set()).add(label)
    return wanted


def _inputs(keys: Keys) -> dict[str, str]:
    """Stand-ins for the files that a cell reads, so that it runs again when one of them changes."""
    paths = {key: Path(value) for key, value in keys.items() if key.endswith("path")}
    if "model.path" in paths:
        module = paths["model.path"].joinpath(*keys["model.name"].partition(":")[0].split("."))
        package = module / "__init__.py"
        paths["model.path"] = package if package.is_file() else module.with_suffix(".py")
    return {key: _content(path, keys["data.name"] in OWN_DATA) for key, path in paths.items()}


@cache
def _content(path: Path, is_own: bool) -> str:
    # The cell will report a fault, unless a cluster's nodes hold the file.
    with suppress(OSError, HedgerowError):
        if path.is_file():
            with path.open("rb") as stream:
                return file_digest(stream, "sha256").hexdigest()
        if is_own:  # a public data set never changes, though its folder may hold much else
            listing = [(file.parts, sha256(file.read()).hexdigest()) for file in list_files(path)]
            return sha256(json.dumps(listing).encode()).hexdigest()
    return str(path)
