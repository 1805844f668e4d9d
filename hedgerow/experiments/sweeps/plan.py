"""Turns a grid's points into checked cells, each named after its config."""

import json
from collections.abc import Collection, Mapping, Sequence
from hashlib import sha256

from hedgerow.errors import HedgerowError, named
from hedgerow.experiments.dotted import Keys, flatten
from hedgerow.experiments.keys import resolve
from hedgerow.experiments.origin import FREE_ON_RESUME
from hedgerow.experiments.sweep_folder import Cell, Sweep
from hedgerow.experiments.sweeps import inputs
from hedgerow.experiments.sweeps.grid import Grid, Labels, describe, spell


def plan(grid: Grid, only: Sequence[str] = ()) -> tuple[Sweep, list[Cell]]:
    """Return the whole sweep, and those of its cells that `only` chooses."""
    wanted = _wanted(grid, only)
    swept = {key for part in grid.parts for axis in part.values() for _, k in axis for key in k}
    inputs.forget()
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
    identity |= inputs.digests(whole)
    digest = sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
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
