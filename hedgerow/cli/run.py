"""`hedgerow run`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hedgerow.errors import HedgerowError, report_failure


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
