"""`hedgerow list`."""

import inspect
from collections.abc import Mapping
from importlib.resources.abc import Traversable

import typer


def list_choices() -> None:
    """List the presets, sweeps, defences, attacks, topologies, data sets and models."""
    from hedgerow.attacks import ATTACKS
    from hedgerow.defenses import DEFENSES
    from hedgerow.defenses.steps import STEPS
    from hedgerow.experiments.keys import PRESETS
    from hedgerow.experiments.sweeps.grid import SWEEPS
    from hedgerow.tasks.datasets import DATASETS
    from hedgerow.tasks.models import MODELS
    from hedgerow.topologies.graphs import TOPOLOGIES

    sections: dict[str, Mapping[str, str | None]] = {
        "Presets": _first_comments(PRESETS),
        "Sweeps": _first_comments(SWEEPS),
        "Defences (defense.name)": {name: inspect.getdoc(kind) for name, kind in DEFENSES.items()},
        "Steps (steps.names)": {name: inspect.getdoc(kind) for name, kind in STEPS.items()},
        "Attacks (attack.name)": {name: inspect.getdoc(kind) for name, kind in ATTACKS.items()},
        "Topologies (topology.name)": dict.fromkeys(TOPOLOGIES),
        "Data sets (data.name)": dict.fromkeys(DATASETS),
        "Models (model.name)": {
            **dict.fromkeys(MODELS),
            "package.module:function": "Any torch module",
        },
    }
    for title, entries in sections.items():
        typer.secho(title, bold=True)
        for name, about in entries.items():
            first_line = (about or "").partition("\n")[0]
            typer.echo(f"  {name:30}{first_line}".rstrip())


def _first_comments(files: Mapping[str, Traversable]) -> dict[str, str]:
    return {name: file.read_text("utf-8").lstrip("# ") for name, file in files.items()}
