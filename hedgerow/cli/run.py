"""`hedgerow run`."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from hedgerow.cli.process import importing, reporting
from hedgerow.errors import HedgerowError
from hedgerow.experiments.dotted import Keys, read_file
from hedgerow.experiments.stopping import Stop, on_stop, raise_stop

Source = Annotated[
    str | None, typer.Argument(metavar="[PRESET | FILE.toml]", help="Default: a short demo.")
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set one config key.")
]
Out = Annotated[
    str | None, typer.Option(metavar="DIR", help="The run's folder. Default: a new one in runs/.")
]
Resume = Annotated[bool, typer.Option("--resume", help="Finish the run in --out.")]


def run(
    source: Source = None, assignments: Assignments = None, out: Out = None, resume: Resume = False
) -> None:
    """Simulate a federation in this process."""
    # Nothing is written yet, and an exception in the middle of torch's import is not clean.
    with on_stop(signal.SIG_DFL), importing():
        from hedgerow.experiments.launch import check_early

        with reporting():
            keys = keys_of(source, assignments, out, resume)
            check_early(keys)
        # Here, and not at its first use, while a signal still ends the process at once.
        import torch  # noqa: F401

        from hedgerow.server_app.in_process import run_in_process
    try:
        with on_stop(raise_stop):
            run_in_process(keys)
    except Stop as stop:
        raise typer.Exit(stop.exit_code) from stop
    except (HedgerowError, OSError) as error:  # the ServerApp has reported it
        raise typer.Exit(1) from error


def keys_of(
    source: str | None, assignments: list[str] | None, out: str | None, resume: bool
) -> Keys:
    from hedgerow.experiments.keys import parse_assignment

    keys: Keys = {}
    if source is not None:
        is_file = source.lower().endswith(".toml") or Path(source).is_file()
        keys = read_file(Path(source)) if is_file else {"preset": source}
    for assignment in assignments or []:
        keys.update(parse_assignment(assignment))
    if out is not None:
        keys["out"] = out
    if resume:
        keys["resume"] = True
    return keys
