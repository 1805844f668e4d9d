"""The `hedgerow` command. Heavy modules are imported late, so that help comes at once."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from hedgerow.errors import HedgerowError, report_failure

app = typer.Typer(
    help="Federated learning that keeps training when participants lie.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def run(
    source: Annotated[
        str | None, typer.Argument(metavar="[PRESET | FILE.toml]", help="Default: a short demo.")
    ] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set one config key.")
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="The run's folder. Default: a new one in runs/."),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish the run in --out.")] = False,
) -> None:
    """Simulate a federation in this process."""
    from hedgerow.experiments.keys import parse_assignment, read_file
    from hedgerow.server_app.in_process import run_in_process

    keys: dict[str, Any] = {}
    try:
        if source is not None:
            is_file = source.lower().endswith(".toml") or Path(source).is_file()
            keys = read_file(Path(source)) if is_file else {"preset": source}
        for assignment in assignments or []:
            keys.update(parse_assignment(assignment))
    except HedgerowError as error:
        report_failure(error)
        raise typer.Exit(1) from error
    if out is not None:
        keys["out"] = out
    if resume:
        keys["resume"] = True
    try:
        run_in_process(keys)
    except (HedgerowError, OSError) as error:  # the ServerApp has reported it
        raise typer.Exit(1) from error


@app.command("list")
def list_choices() -> None:
    """List the presets, defences, attacks, topologies, data sets and models."""
    from hedgerow.attacks import ATTACKS
    from hedgerow.defenses import DEFENSES
    from hedgerow.defenses.steps import STEPS
    from hedgerow.experiments.keys import PRESETS
    from hedgerow.tasks.datasets import DATASETS
    from hedgerow.tasks.models import MODELS
    from hedgerow.topologies.graphs import TOPOLOGIES

    sections: dict[str, Mapping[str, str | None]] = {
        "Presets": {name: file.read_text("utf-8").lstrip("# ") for name, file in PRESETS.items()},
        "Defences (defense.name)": {name: inspect.getdoc(kind) for name, kind in DEFENSES.items()},
        "Steps (steps.names)": {name: inspect.getdoc(kind) for name, kind in STEPS.items()},
        "Attacks (attack.name)": {name: inspect.getdoc(kind) for name, kind in ATTACKS.items()},
        "Topologies (topology.name)": dict.fromkeys(TOPOLOGIES),
        "Data sets (data.name)": dict.fromkeys(DATASETS),
        "Models (model.name)": dict.fromkeys(MODELS),
    }
    for title, entries in sections.items():
        typer.secho(title, bold=True)
        for name, about in entries.items():
            first_line = (about or "").partition("\n")[0]
            typer.echo(f"  {name:26}{first_line}".rstrip())
