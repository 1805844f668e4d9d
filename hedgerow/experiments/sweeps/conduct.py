"""Takes a sweep from its grid to its folder, and shows how it goes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from hedgerow.errors import HedgerowError
from hedgerow.experiments import sweep_folder
from hedgerow.experiments.sweep_folder import Cell, CellFolder, Sweep
from hedgerow.experiments.sweeps.cluster import Placement
from hedgerow.experiments.sweeps.engine import run_cells, unfinished
from hedgerow.experiments.sweeps.grid import describe
from hedgerow.experiments.sweeps.worker import Run
from hedgerow.storage.files import make_folder
from hedgerow.storage.locks import lock

_MAX_CAUSES = 10


def conduct(
    out: Path, cells: Sequence[Cell], run: Run, placement: Placement, copies: Mapping[str, str]
) -> None:
    """Bring every cell to a result. If any fails, raise once all the others have run."""
    console = _console()
    left, total = unfinished(out, cells), len({cell.name for cell in cells})
    console.print(f"{out}: {len(left)} to run, {total - len(left)} done before", style="bold")
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress("cells", *columns, console=console, disable=not console.is_terminal)
    causes: Counter[str] = Counter()
    warned: set[str] = set()
    with bar, closing(run_cells(out, left, run, placement, copies)) as ended:
        task = bar.add_task("", total=total, completed=total - len(left))
        for number, cell in enumerate(ended, start=total - len(left) + 1):
            folder = CellFolder(out, cell.name)
            assert folder.attempt
            for warning in sorted(set(folder.attempt.warnings) - warned):
                console.print(f"note: {warning}", style="yellow")
                warned.add(warning)
            failed = folder.status == "failed"
            console.print(f"{number}/{total}  {_line(cell, folder)}", style="red" if failed else "")
            bar.advance(task)
            if failed:
                causes[str(folder.attempt.error)] += 1
    if causes:
        listed = "".join(f"\n  {n} x {cause}" for cause, n in causes.most_common(_MAX_CAUSES))
        raise HedgerowError(f"{causes.total()} of {total} cells failed:{listed}")


def show_cells(out: Path, cells: Sequence[Cell]) -> None:
    console = _console()
    for cell in cells:
        console.print(f"{cell.name}  {_line(cell, CellFolder(out, cell.name))}")


@contextmanager
def claimed(out: Path, sweep: Sweep) -> Iterator[None]:
    """Make `out` the folder of this sweep, and keep a second process out of it."""
    if sweep_folder.is_sweep(out):
        sweep_folder.read_sweep(out)  # refuses a format that this release would spoil
    elif out.exists() and any(not file.name.startswith(".sweep.") for file in out.iterdir()):
        raise HedgerowError(f"{out} is neither empty nor a sweep's folder: choose another")
    make_folder(out)
    with lock(out / ".sweep.lock", f"the sweep in {out} is still going"):
        sweep_folder.write_sweep(out, sweep)
        yield


def _line(cell: Cell, folder: CellFolder) -> str:
    state: str = folder.status
    if folder.status == "failed" and folder.attempt:
        state = f"FAILED: {folder.attempt.error}"
    elif folder.status in sweep_folder.RESULTS and folder.summary:
        state += f", accuracy {folder.summary['accuracy']:.3f}"
    return f"{describe(cell.labels) or cell.name}: {state}"


def _console() -> Console:
    # Labels, paths and errors are printed, so nothing may be read as markup.
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
