"""What 30 rounds of SpecShield cost beside FedAvg's, in time and traffic."""

import json
import subprocess
from functools import partial
from itertools import count
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from benchmarks.cells import Cell, print_table
from benchmarks.flower import hedgerow_run
from benchmarks.speed.bench import Bench, in_turns, seconds_of

# The secret rounds of audits depend on the seed, so each turn takes another.
FIRST_SEED, TURNS = 1, 3
DEFENSES = ("fedavg", "specshield")


def workloads(bench: Bench) -> dict[str, Cell]:
    """Forgers do not train, so with no attack the two defences have the same clients to run."""
    paper = {"preset": "specshield-mnist", **bench.data("mnist"), "attack.name": "none"}
    return {
        "the demo, with its attack": {},
        "MNIST, MLP, 1 epoch": paper | {"model.name": "mlp", "train.epochs": 1},
        "MNIST, MLP, the paper's 3 epochs": paper | {"model.name": "mlp"},
        "a tenth of MNIST, CNN, 3 epochs": paper | {"data.max-train": 6000, "data.max-test": 1000},
    }


def _run(keys: Cell, seeds: count) -> dict[str, float]:
    with TemporaryDirectory() as out:
        command = hedgerow_run(keys | {"seed": next(seeds), "out": out})
        seconds = seconds_of(partial(subprocess.run, command, check=True, capture_output=True))
        lines = [*map(json.loads, Path(out, "rounds.jsonl").read_text().splitlines())]
    return {
        "command": seconds,
        "rounds": sum(line["seconds"] for line in lines),
        "traffic": sum(sum(line["traffic"].values()) for line in lines),
    }


def _ratio(runs: dict[str, list[dict[str, float]]], measure: str) -> str:
    ratios = [ours[measure] / plain[measure] for plain, ours in zip(*runs.values(), strict=True)]
    return f"{mean(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def measure(bench: Bench) -> None:
    rows = []
    for name, keys in workloads(bench).items():
        contenders = {
            defense: partial(_run, keys | {"defense.name": defense}, count(FIRST_SEED))
            for defense in DEFENSES
        }
        runs = in_turns(contenders, TURNS)
        seconds = (f"{mean(run['command'] for run in runs[defense]):.1f}" for defense in DEFENSES)
        rows.append([name, *seconds, *(_ratio(runs, m) for m in ("command", "rounds", "traffic"))])
    print_table(
        ["30 rounds", "FedAvg, s", "SpecShield, s", "time", "rounds alone", "traffic"], rows
    )
