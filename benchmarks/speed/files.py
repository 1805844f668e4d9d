"""All that reads or writes files, at a size and at ten times that, beside the bare library call."""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np

from benchmarks.cells import Cell, print_table
from benchmarks.measure import milliseconds
from benchmarks.speed import data_files
from benchmarks.speed.bench import Bench, in_turns, seconds_of
from hedgerow.experiments import sweep_folder
from hedgerow.experiments.keys import resolve
from hedgerow.experiments.origin import Origin
from hedgerow.experiments.prediction import load_model
from hedgerow.experiments.report import write_report
from hedgerow.experiments.run_folder import Checkpoint, RunFolder
from hedgerow.experiments.saved_run import SavedRun
from hedgerow.server_app.in_process import run_in_process
from hedgerow.tasks import data, partitions

Work = Callable[[], object]
Job = Callable[[Path, int], tuple[Work, Work | None]]
"""Prepares work of some size in an empty folder: ours, and the bare call if there is one."""


def ran(folder: Path, keys: Cell) -> SavedRun:
    with redirect_stdout(None):
        run_in_process({**keys, "device": "cpu", "out": str(folder)})
    return SavedRun(folder)


def loading(make: Callable[[Path, int], data_files.Made], folder: Path, count: int):
    keys, bare = make(folder, count)

    def ours() -> None:
        data.forget_sources()
        dataset = data.load_dataset(data.DataSettings(**keys))
        assert len(dataset.train.labels) + len(dataset.test.labels) == count

    return ours, bare


def partitioning(deal: Callable, option: float, folder: Path, count: int):
    """Clients and classes grow with the examples, so their table of shares grows a hundredfold."""
    generator = np.random.default_rng(0)
    labels = generator.integers(count // 1000, size=count)
    return (
        lambda: deal(labels, count // 500, generator, option),
        lambda: np.argsort(generator.permutation(labels), kind="stable"),
    )


def recording(folder: Path, weights: int) -> tuple[RunFolder, Origin, Checkpoint]:
    config = resolve({"device": "cpu"})
    run, origin = RunFolder.create(folder / "run", config), Origin.of(config, config.task(), None)
    run.restore(origin)
    return run, origin, Checkpoint(1, {"weight": np.ones(weights, np.float32)}, b"", {})


def checkpointing(folder: Path, weights: int):
    run, _, checkpoint = recording(folder, weights)

    def bare() -> None:
        with (folder / "bare").open("wb") as stream:
            stream.write(checkpoint.model["weight"])
            stream.flush()
            os.fsync(stream.fileno())

    return partial(run.record_round, {"round": 1}, checkpoint), bare


def resuming(folder: Path, rounds: int):
    """Of a million weights and 50 clients."""
    run, origin, checkpoint = recording(folder, 10**6)
    verdicts = {"admitted": [*range(40)], "refused": dict.fromkeys(range(40, 50), "a reason")}
    lines = [{"round": number, **verdicts} for number in range(1, rounds + 1)]
    for line in lines:  # a tiny model but for the last, since only the log grows
        model = checkpoint.model if line is lines[-1] else {}
        run.record_round(line, replace(checkpoint, round=line["round"], model=model))

    def bare() -> object:
        return run.checkpoint_file.read_bytes(), [*map(json.loads, run.rounds_file.open("rb"))]

    return partial(run.restore, origin), bare


def predicting(folder: Path, count: int):
    keys, bare = data_files.table("csv", folder, count)
    keys = {f"data.{key}": value for key, value in keys.items()} | {"data.max-train": 1000}
    run = ran(folder / "run", keys | {"rounds": 1, "defense.name": "fedavg"})
    return lambda: load_model(run.path).predict(keys["data.path"]), bare


def reporting(folder: Path) -> tuple[Work, None]:
    return lambda: write_report(folder, Path(mkdtemp(dir=folder)), ["svg"], 16), None


def of_a_run(keys: Cell, folder: Path, clients: int):
    """A few real lines, repeated to make a long log."""
    run = ran(folder, {**keys, "clients": clients, "data.partition": "iid", "rounds": 3})
    lines = list(run.lines())
    texts = (json.dumps(lines[number % 3] | {"round": number + 1}) for number in range(100))
    run.rounds_file.write_text("".join(f"{text}\n" for text in texts))
    return reporting(folder)


def of_a_sweep(folder: Path, count: int):
    """Copies of one real run, under three rules, two attacks and as many seeds as it takes."""
    run = ran(folder / "first", {"rounds": 10})
    axes = {"defense.name": ["specshield", "median", "krum"], "attack.name": ["lie", "ipm"]}
    axes["seed"], cells = [*range(count // 6)], []
    for number, values in enumerate(product(*axes.values())):
        labels = dict(zip(axes, values, strict=True))
        shutil.copytree(run.path, sweep_folder.CellFolder(folder, str(number)).path)
        cells.append(sweep_folder.Cell(name=str(number), labels=labels, keys=run.keys() | labels))
    sweep_folder.write_sweep(
        folder, sweep_folder.Sweep(title="", axes=axes, overrides={}, cells=cells)
    )
    return reporting(folder)


_GOSSIP = {"mode": "gossip", "topology.name": "k-regular", "topology.degree": 8}
JOBS: dict[str, tuple[Job, int, str]] = {
    "load idx, gzipped": (partial(loading, data_files.idx), 7000, "images"),
    "load CIFAR batches": (partial(loading, data_files.cifar), 3000, "images"),
    "load Tiny-ImageNet's zip": (partial(loading, data_files.tiny_imagenet), 300, "images"),
    "load PNG folders": (partial(loading, data_files.image_folders), 300, "images"),
    "load CSV": (partial(loading, partial(data_files.table, "csv")), 8000, "rows"),
    "load Parquet": (partial(loading, partial(data_files.table, "parquet")), 8000, "rows"),
    "load Excel": (partial(loading, partial(data_files.table, "xlsx")), 300, "rows"),
    "partition, `dirichlet`": (partial(partitioning, partitions.dirichlet, 0.5), 10**5, "rows"),
    "partition, `classes`": (partial(partitioning, partitions.by_class, 4), 10**5, "rows"),
    "checkpoint": (checkpointing, 10**4, "weights"),
    "checkpoint, large": (checkpointing, 10**6, "weights"),
    "resume": (resuming, 50, "rounds"),
    "predict from CSV": (predicting, 4000, "rows"),
    "report 100 rounds": (partial(of_a_run, {"model.name": "linear"}), 50, "clients"),
    "report gossip": (partial(of_a_run, {**_GOSSIP, "model.name": "linear"}), 100, "nodes"),
    "report a sweep": (of_a_sweep, 18, "runs"),
}


def timed(job: Job, size: int) -> tuple[float, str]:
    """Return our median seconds, and a cell with their spread and their ratio to the bare call."""
    # Here and not in /tmp, which may be memory.
    with TemporaryDirectory(dir=".") as folder:
        ours, bare = job(Path(folder).absolute(), size)
        works = {"ours": ours} | ({"bare": bare} if bare else {})
        turns = {label: partial(seconds_of, work) for label, work in works.items()}
        times = in_turns(turns, 3 if bare else 1, seconds=0.2)
    ours = median(times["ours"])
    if not bare:
        return ours, f"{1e3 * ours:,.0f}, once"
    return ours, f"{milliseconds(times['ours'])} ({ours / median(times['bare']):.1f}x)"


def measure(bench: Bench) -> None:
    timed(JOBS["report 100 rounds"][0], 8)  # loads fonts and templates
    rows = []
    for name, (job, size, unit) in JOBS.items():
        (small, first), (large, second) = timed(job, size), timed(job, 10 * size)
        rows.append([name, f"{size:,} {unit}", first, second, f"{large / small:.1f}x"])
    print_table(
        ["ms (times the bare call)", "size", "at that size", "at ten times", "growth"], rows
    )
