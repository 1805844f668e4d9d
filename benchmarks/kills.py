"""Stops real runs at random moments, resumes them, and compares them with an unbroken run.

Exits 1 unless every model is bit-identical, and every log has the same lines.
"""

import argparse
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import torch

from benchmarks.flower import IN_RAY, flwr_run, private_flower, processes_of
from hedgerow.cli import app
from hedgerow.experiments.saved_run import SavedRun
from hedgerow.server_app.in_process import run_in_process

# Tiny, so that much of a run's time goes to its writes.
TINY = {"model.name": "linear", "clients": 5, "device": "cpu"}
RUNS = {
    "central": {**TINY, "rounds": 8, "attack.name": "lie", "train.batch-size": 128},
    "gossip": {**TINY, "mode": "gossip", "rounds": 24, "report-every": 2},
}
Keys = dict[str, object]


def outcome(folder: Path) -> tuple[object, ...]:
    """All that a run leaves, but for its timings."""
    run = SavedRun(folder)
    records = [record | {"seconds": 0} for record in (run.summary(), *run.lines())]
    return run.model_file.read_bytes(), records


def hedgerow_run(keys: Keys, log: Path) -> None:
    settings = [part for key, value in keys.items() for part in ("--set", f"{key}={value}")]
    with log.open("w") as stream:
        sys.stdout = sys.stderr = stream
        sys.exit(app(["run", *settings], standalone_mode=False))


def start(keys: Keys, log: Path) -> multiprocessing.Process:
    """Forked, so that no process pays for importing torch."""
    process = multiprocessing.get_context("fork").Process(target=hedgerow_run, args=(keys, log))
    process.start()
    return process


def finish(keys: Keys, log: Path) -> int:
    process = start(keys, log)
    process.join()
    return process.exitcode


def moment(folder: Path) -> str:
    """Say what a signal cut short, from what it left."""
    run = SavedRun(folder)
    if drafts := list(folder.glob(".*.partial")):
        return f"writing {drafts[0].name[1:].removesuffix('.partial')}"
    if not run.summary():
        return "before the first round"
    return f"status {run.summary()['status']}"


def signalled(keys: Keys, folder: Path, number: int, within: float, log: Path) -> Iterator[str]:
    """Signal the run, and each resumption of it, until one gets to its end."""
    keys = {**keys, "out": folder}
    while True:
        process = start(keys, log)
        process.join(random.uniform(0, within))
        if process.is_alive():
            os.kill(process.pid, number)
            process.join()
        assert "Traceback" not in log.read_text(), log.read_text()
        if process.exitcode == 0:
            return
        assert process.exitcode in (-number, 128 + number), log.read_text()
        if number != signal.SIGKILL:
            assert moment(folder) != "status running"
            assert not list(folder.glob(".*.partial"))
        yield moment(folder)
        keys["resume"] = "true"
        within *= 1.05  # or a machine that has become busy would never get through a round


def on_a_full_disk(keys: Keys, folder: Path, room: int, log: Path) -> Iterator[str]:
    """Leave `room` bytes free, and then all."""
    keys, filler = {**keys, "out": folder, "resume": "true"}, folder.with_name("filler")
    filler.write_bytes(bytes(shutil.disk_usage(folder.parent).free - room))
    failed = finish(keys, log)
    filler.unlink()
    if failed:
        shown = log.read_text()
        assert "No space left on device" in shown, shown
        reported = sum(text.startswith("round ") for text in shown.splitlines())
        yield moment(folder)
        assert finish(keys, log) == 0
        redone = sum(text.startswith("round ") for text in log.read_text().splitlines())
        assert reported + redone == len(list(SavedRun(folder).lines())), "a round was lost"


def through_flwr(keys: Keys, folder: Path) -> Iterator[str]:
    """Strike two lines further on each time. `flwr stop` ends in the second of these faults."""
    keys, run = {**keys, "out": str(folder), "resume": True}, SavedRun(folder)
    command = flwr_run(keys, federation=IN_RAY)
    for victim, number in (
        ("ray::ClientAppActor", signal.SIGKILL),
        ("flwr-simulation", signal.SIGINT),
        ("", signal.SIGKILL),
    ):
        target = len(list(run.lines())) + 2
        with private_flower() as environment:
            client = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
            while len(list(run.lines())) < target:
                assert client.poll() is None, "flwr run ended early"
                time.sleep(0.02)
            victims = [p for p in processes_of(environment) if victim in " ".join(p.cmdline())]
            assert victims, f"no {victim} is running"
            for process in victims:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
            client.wait(120)
        yield f"{number.name} to {victim or 'all'} with {moment(folder)}"
    with private_flower() as environment:
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)


def check(title: str, keys: Keys, folder: Path, trials: list[Iterator[str]]) -> None:
    with TemporaryDirectory() as unbroken, redirect_stdout(None):
        run_in_process({**keys, "out": unbroken})
        expected = outcome(Path(unbroken))
    moments: Counter[str] = Counter()
    for trial in trials:
        moments.update(trial)
        assert outcome(folder) == expected, f"{title}: the runs differ"
        shutil.rmtree(folder)
    counts = ", ".join(f"{count} {when}" for when, count in moments.most_common())
    print(f"{title}: {len(trials)} runs equal after {moments.total()} stops ({counts})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=25, help="for each mode and signal")
    parser.add_argument("--disk", type=Path, help="an empty filesystem of about 1 MB, to fill")
    parser.add_argument("--flwr", action="store_true", help="also break and resume `flwr run`")
    options = parser.parse_args()
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    os.environ["OMP_NUM_THREADS"] = "1"
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    for mode, keys in RUNS.items():
        with TemporaryDirectory() as scratch:
            log, folder = Path(scratch, "log"), Path(scratch, "broken")
            with redirect_stdout(None):  # in this process, so that its forks find all loaded
                run_in_process({**keys, "out": f"{scratch}/warm"})
            began = time.perf_counter()
            finish({**keys, "out": f"{scratch}/timed"}, log)
            within = 1.2 * (time.perf_counter() - began)
            for number in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM):
                trials = [signalled(keys, folder, number, within, log) for _ in range(options.runs)]
                check(f"{mode}, {number.name}", keys, folder, trials)
            if options.disk:
                place, rooms = options.disk / "run", range(0, 2**17, 2**12)
                trials = [on_a_full_disk(keys, place, room, log) for room in rooms]
                check(f"{mode}, a full disk", keys, place, trials)
            if options.flwr:
                longer = {**keys, "rounds": 8 * keys["rounds"]}
                check(f"{mode}, flwr run", longer, folder, [through_flwr(longer, folder)])


if __name__ == "__main__":
    main()
