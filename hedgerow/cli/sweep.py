"""`hedgerow sweep`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hedgerow.cli.process import importing, reporting

Texts = list[str] | None


@reporting()
def sweep(
    source: Annotated[
        str, typer.Argument(metavar="NAME | FILE.toml", help="A run's keys and a [sweep] table.")
    ],
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="The sweep's folder. Default: runs/NAME.")
    ] = None,
    assignments: Annotated[
        Texts, typer.Option("--set", metavar="KEY=VALUE", help="Set one key in every cell.")
    ] = None,
    only: Annotated[
        Texts, typer.Option(metavar="AXIS=LABEL", help="Run only the cells with this label.")
    ] = None,
    data: Annotated[
        Texts, typer.Option(metavar="NAME=PATH", help="A copy of a data set, not to download it.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Cells at once. Default: one a GPU, or a core.")
    ] = None,
    gpu_share: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The part of a GPU that a cell takes.")
    ] = None,
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Use this Ray cluster.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and list the cells, and run none.")
    ] = False,
) -> None:
    """Run a grid of configs in parallel. Run it again to finish what is left."""
    from hedgerow.experiments.keys import parse_assignment
    from hedgerow.experiments.sweeps.cluster import Placement
    from hedgerow.experiments.sweeps.conduct import claimed, conduct, show_cells
    from hedgerow.experiments.sweeps.engine import read_copies
    from hedgerow.experiments.sweeps.grid import read_grid
    from hedgerow.experiments.sweeps.plan import plan
    from hedgerow.settings import absolute

    overrides: dict[str, Any] = {}
    try:
        for assignment in assignments or []:
            overrides.update(parse_assignment(assignment))
        placement, copies = Placement(workers, gpu_share, address), read_copies(data or [])
        grid = read_grid(source, overrides)
        whole, chosen = plan(grid, only or [])
        folder = absolute(out or (grid.base | overrides).get("out") or Path("runs", grid.title))
        if dry_run:
            show_cells(folder, chosen)
            return
        with importing():
            from hedgerow.server_app.in_process import run_in_process

        with claimed(folder, whole):
            conduct(folder, chosen, run_in_process, placement, copies)
    except KeyboardInterrupt:
        typer.echo("stopped: the same command takes the sweep up again", err=True)
        raise
    typer.echo(f"to see the results: hedgerow report {folder}")
