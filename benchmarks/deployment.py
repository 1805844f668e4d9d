"""A central round on separate hosts, beside stock Flower's deployment of the same task.

A round is training and then evaluation at every site. Start-up and round 1 are left out, except
that SpecShield is timed over a whole period of its audits. It needs root.
"""

import argparse
import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import mean, stdev
from subprocess import Popen
from tempfile import TemporaryDirectory

import torch

from benchmarks.hosts import PATIENCE, await_that
from benchmarks.stock import start_stock_flower
from benchmarks.testbed import Testbed, digit_shares, testbed
from hedgerow.defenses.specshield.shield import AUDIT_EVERY
from hedgerow.experiments.keys import resolve


def measure(title: str, bed: Testbed, run: Popen, log: Path, marks: range) -> None:
    """Note the time, and all hosts' CPU seconds, as the log reaches each number of lines."""
    moments, cpu = [], []
    for lines in marks:
        await_that(lambda n=lines: log.exists() and log.read_text().count("\n") >= n, title)
        moments.append(time.monotonic())
        cpu.append(sum(host.cpu_seconds() for host in bed.hosts.values()))
    if run.wait(PATIENCE):
        raise RuntimeError(bed.hosts["server"].log("run"))
    seconds = [end - start for start, end in pairwise(moments)]
    cost = (cpu[-1] - cpu[0]) / len(seconds)
    print(f"| {title} | {mean(seconds):.1f} ± {stdev(seconds):.1f} | {cost:.1f} |", flush=True)


def ours(folder: Path, sites: int, rounds: int, rule: str) -> None:
    marks = range(AUDIT_EVERY + 1) if rule == "specshield" else range(1, rounds + 2)
    with testbed(folder, digit_shares(sites)) as bed:
        bed.start()
        run = bed.submit({"defense.name": rule, "rounds": marks[-1], "out": "run"})
        measure(f"Hedgerow, {rule}", bed, run, folder / "run" / "rounds.jsonl", marks)


def stock(folder: Path, sites: int, rounds: int) -> None:
    task = resolve({"clients": sites, "attack.name": "none", "device": "cpu"}).task()
    for site, rows in enumerate(task.shards):
        train = task.train.inputs[rows], task.train.labels[rows]
        test = task.test.inputs[site::sites].clone(), task.test.labels[site::sites].clone()
        torch.save({"train": train, "test": test}, folder / f"{site}.pt")
    with testbed(folder, digit_shares(sites)) as bed:
        start_stock_flower(bed)
        app, keys = Path(__file__).with_name("stock-app"), f"rounds={rounds + 1} {sites=}"
        command = ["flwr", "run", app, "--stream", "-c", f'folder="{folder}" {keys}']
        run = bed.hosts["server"].start(*command, log="run")
        measure("Stock Flower, FedAvg", bed, run, folder / "rounds.jsonl", range(1, rounds + 2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rule", default="fedavg", help="specshield takes two minutes more")
    arguments = parser.parse_args()
    print("| Deployment | Seconds a round | CPU seconds a round |\n|---|---|---|")
    for deployment in (partial(ours, rule=arguments.rule), stock):
        with TemporaryDirectory() as scratch:
            deployment(Path(scratch), arguments.sites, arguments.rounds)
