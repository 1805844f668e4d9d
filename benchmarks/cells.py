"""Runs the cells of a study, one on each core, and tabulates them."""

import argparse
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import partial
from io import StringIO
from multiprocessing import get_context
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
        parser.add_argument("--workers", type=int, default=os.cpu_count())
        parser.add_argument(
            "--data", action="append", default=[], metavar="NAME=PATH", help="instead of a download"
        )
        arguments = parser.parse_args()
        self.part: str = arguments.part
        self._out, self._workers = arguments.out, arguments.workers
        self._paths = dict(pair.split("=", 1) for pair in arguments.data)

    def run(self, cells: dict[Any, list[Cell]]) -> dict[Any, list[Summary]]:
        """Run each key's cells, and return their summaries under the same keys."""
        unique = {_name(cell): cell for group in cells.values() for cell in group}
        os.environ["OMP_NUM_THREADS"] = "1"
        with ProcessPoolExecutor(self._workers, mp_context=get_context("spawn")) as pool:
            work = partial(run_cell, out=self._out, paths=self._paths)
            summaries = dict(zip(unique, pool.map(work, unique.values()), strict=True))
        return {key: [summaries[_name(cell)] for cell in group] for key, group in cells.items()}


def run_cell(cell: Cell, out: Path, paths: dict[str, str]) -> Summary:
    from hedgerow.errors import NobodyAdmittedError
    from hedgerow.server_app.in_process import run_in_process

    folder = out / _name(cell)
    summary = folder / "summary.json"
    if not summary.exists() or json.loads(summary.read_text())["status"] in (
        "running",
        "interrupted",
    ):
        shutil.rmtree(folder, ignore_errors=True)
        keys = {**cell, "out": str(folder), "data.path": paths.get(cell.get("data.name", ""), "")}
        # A run that an attack has wrecked is a result too.
        with (
            redirect_stdout(StringIO()),
            redirect_stderr(StringIO()),
            suppress(NobodyAdmittedError),
        ):
            run_in_process(keys)
    return dict(json.loads(summary.read_text()))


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


def _name(cell: Cell) -> str:
    return hashlib.sha256(json.dumps(cell, sort_keys=True).encode()).hexdigest()[:16]
