"""What `hedgerow sweep` costs beyond its cells' own compute, on many small cells."""

import argparse
import os
import sys
import threading
import time
from collections import Counter
from contextlib import redirect_stdout, suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.cells import print_table

GRID = """
clients = 20
rounds = 20
device = "cpu"

[sweep]
seed = {seeds}
"defense.name" = ["fedavg", "median", "multi-krum", "specshield"]

[sweep.data]
digits = {{}}
table = {{ data.name = "spambase", data.path = "{table}" }}
"""
CELLS_A_SEED = 8


def counted_run(loads: Path, keys: dict) -> None:
    """Run a cell in a worker, which notes each data set that it reads."""
    from hedgerow.server_app import in_process

    _count_loads(loads)
    in_process.run_in_process(keys)


@cache
def _count_loads(loads: Path) -> None:
    def note(event: str, arguments: tuple) -> None:
        if event == "open" and str(arguments[0]).endswith(("digits.csv.gz", "spambase.data")):
            with loads.open("a") as stream:
                print(os.getpid(), Path(arguments[0]).stem, file=stream)

    sys.addaudithook(note)


def _meter(cpu_seconds: dict[int, float]) -> None:
    """Ray's processes are not waited for, so their CPU time has to be sampled."""
    while True:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                cpu_seconds[process.pid] = sum(process.cpu_times()[:2])
        time.sleep(0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=200)
    parser.add_argument("--workers", type=int, default=psutil.cpu_count())
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        _measure(Path(scratch), arguments.cells // CELLS_A_SEED, arguments.workers)


def _measure(scratch: Path, seeds: int, workers: int) -> None:
    table, grid, out, loads = (scratch / n for n in ("spambase.data", "grid.toml", "out", "loads"))
    features = np.random.default_rng(0).integers(0, 9, (1500, 57))
    np.savetxt(table, np.c_[features, features[:, 0] > 4], "%d", ",")
    grid.write_text(GRID.format(seeds=list(range(seeds)), table=table))
    others: dict[int, float] = {}
    threading.Thread(target=_meter, args=(others,), daemon=True).start()

    # The clock covers the command's imports, and Ray's start and end.
    began, cpu_began = time.perf_counter(), time.process_time()
    from benchmarks.sweep import counted_run  # by this name, a worker can import it
    from hedgerow.cli import app
    from hedgerow.experiments.sweep_folder import CellFolder, read_sweep
    from hedgerow.server_app import in_process

    in_process.run_in_process = partial(counted_run, loads)
    command = ["sweep", str(grid), f"--out={out}", f"--workers={workers}"]
    with redirect_stdout(sys.stderr):
        if status := app(command, standalone_mode=False):
            sys.exit(status)
    wall = time.perf_counter() - began
    cpu = time.process_time() - cpu_began + sum(others.values())

    folders = [CellFolder(out, cell.name) for cell in read_sweep(out).cells]
    inside = sum(folder.attempt.seconds for folder in folders)
    cpu_inside = sum(folder.attempt.cpu_seconds for folder in folders)
    rounds = sum(folder.summary["seconds"] for folder in folders)
    print(f"{len(folders)} cells on {workers} workers\n")
    print_table(
        ["measure", "sweep, s", "its cells, s", "ratio"],
        (
            [name, f"{whole:.1f}", f"{part:.1f}", f"{whole / part:.2f}"]
            for name, whole, part in (
                ("wall clock, against the cells' runs / workers", wall, inside / workers),
                ("wall clock, against their rounds alone / workers", wall, rounds / workers),
                ("CPU time, against the cells' runs", cpu, cpu_inside),
            )
        ),
    )
    readings = Counter(loads.read_text().splitlines())
    print_table(["worker and data set", "times read"], sorted(readings.items()))


if __name__ == "__main__":
    main()
