"""Seconds a round and peak memory of `hedgerow run` and `flwr run`, beside a bare torch loop."""

import argparse
import json
import sys
from functools import partial
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

from benchmarks.cells import Cell, print_table
from benchmarks.flower import flwr_run, private_flower, processes_of
from benchmarks.measure import watch
from benchmarks.specshield import SETTING


def measure(interface: str, keys: Cell) -> tuple[float, ...]:
    """Return seconds for the command, a later round and all rounds, and peak megabytes."""
    with TemporaryDirectory() as out:
        keys = {**keys, "out": out}
        if interface == "bare torch loop":
            seconds, peak = watch(
                [sys.executable, "-m", "benchmarks.speed.bare_loop", json.dumps(keys)]
            )
        elif interface == "hedgerow run":
            settings = [part for key, value in keys.items() for part in ("--set", f"{key}={value}")]
            seconds, peak = watch(
                [str(Path(sys.executable).with_name("hedgerow")), "run", *settings]
            )
        else:
            with private_flower() as environment:
                seconds, peak = watch(
                    flwr_run(keys), environment, partial(processes_of, environment)
                )
        lines = Path(out, "rounds.jsonl").read_text().splitlines()
    rounds = [json.loads(line)["seconds"] for line in lines]
    # The first round also waits for Ray, or for imports.
    return seconds, mean(rounds[1:]), sum(rounds), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", default="", help="a folder of idx files, instead of a download")
    parser.add_argument("--repeats", type=int, default=3, help="seeds, for all but flwr run")
    arguments = parser.parse_args()
    mnist = {**SETTING, "data.name": "mnist"} | (
        {"data.path": arguments.mnist} if arguments.mnist else {}
    )
    rows = []
    for task, keys in (("digits", {}), ("MNIST", mnist)):
        for interface in ("bare torch loop", "hedgerow run", "flwr run"):
            for defense in ("fedavg", "specshield")[: 1 if "bare" in interface else 2]:
                seeds = range(1, 2 if interface == "flwr run" else arguments.repeats + 1)
                cell = {**keys, "attack.name": "none", "defense.name": defense}
                runs = [measure(interface, {**cell, "seed": seed}) for seed in seeds]
                seconds, later, training, peak = map(median, zip(*runs, strict=True))
                rows.append(
                    [
                        task,
                        interface,
                        defense,
                        f"{later:.3f}",
                        f"{training:.1f}",
                        f"{seconds:.1f}",
                        f"{peak:.0f}",
                    ]
                )
    print_table(
        ["task", "interface", "defence", "s a round", "all rounds, s", "command, s", "peak MB"],
        rows,
    )


if __name__ == "__main__":
    main()
