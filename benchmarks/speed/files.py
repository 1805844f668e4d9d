"""Milliseconds to record a line and its checkpoint in each demo, beside the training before it."""

import json
import time
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from hedgerow.experiments.run_folder import RunFolder
from hedgerow.server_app.in_process import run_in_process


def measure(mode: str) -> str:
    record, costs = RunFolder.record_round, []

    def timed(*arguments: object) -> None:
        wall, cpu = time.perf_counter(), time.thread_time()
        record(*arguments)
        costs.append((time.perf_counter() - wall, time.thread_time() - cpu))

    # Here and not in /tmp, which may be memory.
    with TemporaryDirectory(dir=".") as out, patch.object(RunFolder, "record_round", timed):
        with redirect_stdout(None):
            run_in_process({"mode": mode, "out": out})
        size = Path(out, "checkpoint.pt").stat().st_size
        lines = map(json.loads, Path(out, "rounds.jsonl").read_text().splitlines())
        training = median(line["seconds"] for line in lines)
    wall, cpu = (1e3 * median(column) for column in zip(*costs, strict=True))
    return f"{wall:.1f} ms ({cpu:.1f} of CPU) for {size // 1000} kB, after {1e3 * training:.0f} ms"


if __name__ == "__main__":
    for mode in ("central", "gossip"):
        print(f"{mode}: {measure(mode)}")
