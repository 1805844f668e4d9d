"""What a command costs before and after its work, beside importing torch and doing nothing."""

import os
import subprocess
import sys
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.cells import print_table
from benchmarks.flower import HEDGEROW
from benchmarks.speed.bench import Bench, in_turns, seconds_of

_TURNS = 3
_KRUM = "--set defense.name=krum --set clients=4 --set defense.assumed-count=1"
# A label, the command's words, and its exit status.
_LIGHT = (
    ("`hedgerow --help`", "--help", 0),
    ("`hedgerow list`", "list", 0),
    ("A config error: Krum with too few clients", f"run {_KRUM}", 1),
)
_ONE_ROUND = (
    "One round of FedAvg on the digits",
    "run --set rounds=1 --set defense.name=fedavg",
    0,
)


def measure(bench: Bench) -> None:
    with TemporaryDirectory() as folder:
        calls = {
            label: partial(_call, [HEDGEROW, *words.split()], status, folder)
            for label, words, status in (*_LIGHT, _ONE_ROUND)
        }
        # This first call of each also leaves its bytecode behind, as an install does.
        imported = {
            label: _heavy(call(PYTHONPROFILEIMPORTTIME="1")) for label, call in calls.items()
        }
        if guilty := [label for label, *_ in _LIGHT if imported[label]]:
            raise AssertionError(f"{guilty[0]} imported {imported[guilty[0]]}")
        floor = '`python -c "import torch"`'
        calls[floor] = partial(_call, [sys.executable, "-c", "import torch"], 0, folder)
        imported[floor] = "torch"
        times = in_turns(
            {label: partial(seconds_of, call) for label, call in calls.items()}, _TURNS
        )
    print_table(
        ["Whole process", "Seconds (range)", "Of torch and Ray, imports"],
        [
            [
                label,
                f"{median(took):.2f} ({min(took):.2f}-{max(took):.2f})",
                imported[label] or "neither",
            ]
            for label, took in times.items()
        ],
    )


def _call(command: list[str], status: int, folder: str, **settings: str) -> str:
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | settings
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if ended.returncode != status:
        raise AssertionError(f"{command} ended with {ended.returncode}: {ended.stderr[-500:]}")
    return ended.stderr


def _heavy(profile: str) -> str:
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in profile.splitlines()}
    return ", ".join(sorted(packages & {"ray", "torch"}))
