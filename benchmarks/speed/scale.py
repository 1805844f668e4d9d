"""A central run at its usual size and at ten times that, under a cap on memory."""

import json
import os
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from torch import nn

from benchmarks.cells import Cell, print_table
from benchmarks.flower import hedgerow_run
from benchmarks.measure import MEGABYTE
from benchmarks.speed.bench import Bench
from hedgerow.experiments.keys import resolve

# The cap is so much for Python, the data and a group of probes, and so many copies of a round's
# updates. Omniscient attackers may hold one more.
_FIXED_MEGABYTES, _COPIES = 2500, 1.25
_CONTESTS = (("fedavg", "none"), ("multi-krum", "lie"), ("specshield", "sign-flip"))


def wide_mlp(shape: tuple[int, ...], classes: int) -> nn.Module:
    """A million weights on MNIST."""
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 1258), nn.ReLU(), nn.Linear(1258, classes))


def _capped_run(keys: Cell, cap: float) -> tuple[list[float], float, float]:
    """Return each round's seconds, the peak of resident megabytes, and the checkpoint's."""
    with TemporaryDirectory() as out:
        process = psutil.Popen(hedgerow_run(keys | {"out": out}), stdout=subprocess.DEVNULL)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if process.memory_info().rss > cap * MEGABYTE:
                process.kill()
            time.sleep(0.05)
        _, status, usage = ended
        if status or (peak := usage.ru_maxrss / 1024) > cap:
            raise RuntimeError(f"{keys} failed, or passed its cap of {cap:.0f} MB")
        lines = Path(out, "rounds.jsonl").read_text().splitlines()
        saved = sum(file.stat().st_size for file in Path(out).glob("checkpoint*")) / MEGABYTE
    return [json.loads(line)["seconds"] for line in lines], peak, saved


def measure(bench: Bench) -> None:
    """Each client holds as many examples at either size, so the job is ten times as large."""
    mlp = bench.data("mnist") | {"model.name": f"{__name__}:wide_mlp", "train.lr": 0.05}
    resnet = {"model.name": "resnet18", "train.lr": 0.01}
    rows = []
    for name, task, usual, examples in (("MLP, 1M", mlp, 50, 64), ("ResNet-18", resnet, 5, 28)):
        for defense, attack in _CONTESTS:
            seconds, peaks = [], []
            for clients in (usual, 10 * usual):
                keys = task | {"clients": clients, "data.max-train": clients * examples}
                keys |= {"defense.name": defense, "attack.name": attack, "data.partition": "iid"}
                keys |= {"rounds": 2, "train.epochs": 1, "train.batch-size": 32, "seed": 1}
                config = resolve(keys | {"device": "cpu"})
                layout = config.task().layout
                updates = clients * layout.size * layout.dtype.itemsize / MEGABYTE
                cap = _FIXED_MEGABYTES + (_COPIES + config.attack.omniscient) * updates
                rounds, peak, saved = _capped_run(keys | {"device": "cpu"}, cap)
                seconds.append(rounds)
                peaks.append(peak)
            rows.append(
                [
                    f"{name}, {usual} / {10 * usual} clients",
                    f"{defense}, {attack}",
                    *(f"{small:.1f} / {large:.1f}" for small, large in zip(*seconds, strict=True)),
                    f"{peaks[0]:.0f} / {peaks[1]:.0f}",
                    f"{(peaks[1] - peaks[0]) / (0.9 * updates):.2f}",
                    f"{saved:.0f}",
                ]
            )
    header = ["size", "defence, attack", "round 1, s", "round 2, s", "peak MB", "copies"]
    print_table([*header, "checkpoint MB"], rows)
