"""Runs the cells of a study as a sweep does, and tabulates them."""

import argparse
import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean, stdev
from typing import Any

Cell = dict[str, Any]
Summary = dict[str, Any]


class Study:
    """Finished cells stay in the study's folder, and are not run again."""

    def __init__(self, description: str | None, parts: Iterable[str]) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("part", choices=list(parts))
        parser.add_argument("--out", type=Path, default=Path("runs/studies"))
        parser.add_argument("--workers", type=int)
        parser.add_argument(
            "--data", action="append", default=[], metavar="NAME=PATH", help="instead of a download"
        )
        self._arguments = parser.parse_args()
        self.part: str = self._arguments.part

    def run(self, cells: dict[Any, list[Cell]]) -> dict[Any, list[Summary]]:
        """Run each key's cells, and return their summaries under the same keys."""
        from hedgerow.experiments.sweep_folder import CellFolder
        from hedgerow.experiments.sweeps.cluster import Placement
        from hedgerow.experiments.sweeps.conduct import conduct
        from hedgerow.experiments.sweeps.engine import read_copies
        from hedgerow.experiments.sweeps.plan import cell_of
        from hedgerow.server_app.in_process import run_in_process

        out, placement = self._arguments.out, Placement(self._arguments.workers)
        planned = {key: [cell_of(cell, {}) for cell in group] for key, group in cells.items()}
        everything = [cell for group in planned.values() for cell in group]
        with redirect_stdout(sys.stderr):  # the tables alone go to stdout
            conduct(out, everything, run_in_process, placement, read_copies(self._arguments.data))
        return {
            key: [CellFolder(out, cell.name).summary for cell in group]
            for key, group in planned.items()
        }


def average(summaries: list[Summary], key: str) -> float:
    return float(mean(summary[key] for summary in summaries))


def percent(summaries: list[Summary], key: str = "accuracy") -> str:
    """The mean in percent, with the standard deviation if there are several runs."""
    values = [100 * summary[key] for summary in summaries]
    return f"{mean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def with_rates(summaries: list[Summary]) -> str:
    """Accuracy (TPR / FPR)."""
    rates = [
        "-" if summaries[0][key] is None else f"{average(summaries, key):.3f}"
        for key in ("tpr", "fpr")
    ]
    return f"{percent(summaries)} ({' / '.join(rates)})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()
