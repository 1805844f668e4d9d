"""Whole runs through `hedgerow run` and `flwr run`, beside a plain Flower app and an empty one."""

import json
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch

from benchmarks.cells import Cell, print_table
from benchmarks.flower import flwr_run, hedgerow_run, private_flower
from benchmarks.measure import milliseconds
from benchmarks.specshield import SETTING
from benchmarks.speed.bench import Bench, in_turns, seconds_of
from hedgerow.deploy.flower_app import write_app
from hedgerow.experiments.config import CentralConfig
from hedgerow.experiments.keys import resolve

_PLAIN, _EMPTY = (Path(__file__).with_name(f"{name}-app") for name in ("quickstart", "empty"))
_TRIAL_ROUNDS = 3
_AGREEMENT = 0.02  # in accuracy: the two draw their batches differently


@dataclass(frozen=True)
class Timed:
    seconds: float
    lines: list[Cell]

    @property
    def rounds(self) -> list[float]:
        """Without the first, which also waits for Ray or for imports."""
        return [line["seconds"] for line in self.lines[1:]]

    @property
    def accuracy(self) -> float:
        return self.lines[-1]["accuracy"]


class Commands:
    """Times commands against one SuperLink, which stays warm, as it does between a user's runs."""

    def __init__(self, environment: dict[str, str], folder: Path) -> None:
        self._environment, self._folder = environment, folder
        write_app(folder / "app")

    def hedgerow(self, keys: Cell) -> Timed:
        return self._time(hedgerow_run, keys)

    def flwr(self, keys: Cell, app: Path | None = None, federation: Cell | None = None) -> Timed:
        command = partial(flwr_run, app=app or self._folder / "app", federation=federation or {})
        return self._time(command, keys)

    def plain(self, config: CentralConfig, threads: int) -> Timed:
        """Give it a core for each actor, unless a short trial of one wide actor is faster."""
        task, folder = config.task(), self._folder
        for client, rows in enumerate(task.shards):
            torch.save((task.train.inputs[rows], task.train.labels[rows]), folder / f"{client}.pt")
        torch.save((task.test.inputs, task.test.labels), folder / "test.pt")
        torch.save(task.module.state_dict(), folder / "model.pt")
        keys = {"folder": str(folder), "model": config.model.name, "clients": config.clients}
        keys |= config.train.model_dump(by_alias=True, include={"epochs", "batch_size", "lr"})

        def run(cores: int, rounds: int) -> Timed:
            federation = {"num-supernodes": config.clients, "client-resources-num-cpus": cores}
            federation["init-args-num-cpus"] = threads
            return self.flwr(keys | {"rounds": rounds}, _PLAIN, federation)

        narrow, wide = run(1, config.rounds), run(threads, _TRIAL_ROUNDS)
        if median(narrow.rounds) <= median(wide.rounds):
            return narrow
        return min(narrow, run(threads, config.rounds), key=lambda timed: timed.seconds)

    def _time(self, command: Callable[[Cell], list[str]], keys: Cell) -> Timed:
        with TemporaryDirectory() as out, Path(self._folder, "log").open("w+") as log:
            options = {"env": self._environment, "stdout": log, "stderr": log, "check": True}
            seconds = seconds_of(partial(subprocess.run, command(keys | {"out": out}), **options))
            file = Path(out, "rounds.jsonl")
            lines = list(map(json.loads, file.read_text().splitlines())) if file.exists() else None
            # `flwr run` exits 0 whatever happens. In gossip a line covers several rounds.
            if lines is None or len(lines) * keys.get("report-every", 1) != keys["rounds"]:
                raise RuntimeError(f"the run failed: {Path(log.name).read_text()[-3000:]}")
        return Timed(seconds, lines)


def _compare(commands: Commands, bench: Bench, model: str) -> Iterator[list[str]]:
    keys = SETTING | bench.data("mnist") | {"model.name": model, "device": "cpu"}
    keys |= {"defense.name": "fedavg", "attack.name": "none"}
    contenders = {
        "plain Flower app": partial(commands.plain, resolve(keys), bench.threads),
        "`flwr run`": partial(commands.flwr, keys),
        "`hedgerow run`": partial(commands.hedgerow, keys),
    }
    runs = {name: timed for name, [timed] in in_turns(contenders, turns=1).items()}
    plain = runs["plain Flower app"]
    for name, run in runs.items():
        whole = [f"{run.seconds:.1f}", f"{plain.seconds / run.seconds:.1f}x"]
        each = [milliseconds(run.rounds), f"{median(plain.rounds) / median(run.rounds):.1f}x"]
        yield [f"{model.upper()}, {name}", *whole, *each, f"{run.accuracy:.3f}"]
    if any(abs(run.accuracy - plain.accuracy) > _AGREEMENT for run in runs.values()):
        raise AssertionError(f"the accuracies of the {model} disagree")


def measure(bench: Bench) -> None:
    with private_flower() as environment, TemporaryDirectory() as scratch:
        # Ray gives an actor as many threads as it has cores, unless these say otherwise.
        free = {name: v for name, v in environment.items() if not name.endswith("_NUM_THREADS")}
        commands = Commands(free, Path(scratch))
        commands.flwr({"rounds": 0}, _EMPTY)  # starts the SuperLink
        idle, polled = (commands.flwr({"rounds": n}, _EMPTY) for n in (0, SETTING["rounds"]))
        floors = [
            ["empty app, no message", f"{idle.seconds:.1f}", "", "", "", ""],
            ["empty app", f"{polled.seconds:.1f}", "", milliseconds(polled.rounds), "", ""],
        ]
        rows = (row for model in ("mlp", "cnn") for row in _compare(commands, bench, model))
        title = f"MNIST, {SETTING['clients']} clients, {SETTING['rounds']} rounds"
        header = [title, "command, s", "lead", "ms a round", "lead", "accuracy"]
        print_table(header, chain(floors, rows))
