"""A run broken at any moment, and taken up again."""

import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from benchmarks.flower import ROOT
from benchmarks.kills import RUNS, outcome
from hedgerow.errors import HedgerowError
from hedgerow.experiments import run_folder
from hedgerow.experiments.keys import resolve
from hedgerow.experiments.origin import Origin
from hedgerow.experiments.run_folder import RunFolder
from hedgerow.experiments.saved_run import SavedRun
from hedgerow.storage import files
from hedgerow.storage.state import load_state
from tests.test_runs import hedgerow

RELEASED = Path(__file__).with_name("format1")
"""Runs of release 0.1.0, stopped halfway."""
SHORT = {"central": RUNS["central"] | {"rounds": 2}, "gossip": RUNS["gossip"] | {"rounds": 4}}
FROZEN_MODEL = """
from torch import nn

def build(shape, classes):
    layer = nn.Linear(64, classes)
    nn.init.constant_(layer.bias, {bias}).requires_grad_(False)
    return nn.Sequential(nn.Flatten(), layer)
"""
in_both_modes = pytest.mark.parametrize("keys", SHORT.values(), ids=SHORT)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.glob("*")}


def fill(folder, state):
    folder.mkdir()
    for name, data in state.items():
        (folder / name).write_bytes(data)
    return str(folder)


@contextmanager
def watching(folder):
    """Collect all that a kill could leave: the folder at each line that writes, and torn writes."""
    states, writers = [{}], (files.__file__, run_folder.__file__)

    def trace(frame, event, argument):
        if frame.f_code.co_filename not in writers:
            return None
        if (now := contents(folder)) != states[-1]:
            states.append(now)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield states
    finally:
        sys.settrace(before)
    for old, new in list(pairwise(states)):
        for name in old.keys() & new.keys():
            if len(new[name]) > len(old[name]) and new[name].startswith(old[name]):
                states.append(old | {name: new[name][: (len(old[name]) + len(new[name])) // 2]})


@in_both_modes
def test_a_crash_at_every_write_and_in_a_resume_changes_nothing(run, tmp_path, keys):
    with watching(tmp_path / "first") as states:
        expected = outcome(run({**keys, "out": str(tmp_path / "first")}).path)
    torn = next(
        state
        for state in states
        if "checkpoint.pt" in state and not state["rounds.jsonl"].endswith(b"\n")
    )
    with watching(tmp_path / "second") as resuming:
        run({"out": fill(tmp_path / "second", torn), "resume": True})
    drafts = {name for state in states for name in state if name.endswith(".partial")}
    assert len(drafts) >= 4  # of the config, checkpoint, model and summary
    for index, state in enumerate(states + resuming):
        # Once the config is in the folder, resuming needs no keys.
        again = {} if "config.toml" in state else keys
        resumed = run({**again, "out": fill(tmp_path / str(index), state), "resume": True})
        assert outcome(resumed.path) == expected, sorted(state)
        assert contents(resumed.path).keys() == contents(tmp_path / "first").keys()


def test_real_signals_at_random_moments():
    command = [sys.executable, "-m", "benchmarks.kills", "--runs", "2"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("2 runs equal") == 6


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_waits_for_the_record_and_then_stops_the_run(tmp_path, monkeypatch, number):
    append, handler = run_folder.append_to_file, signal.signal(number, signal.default_int_handler)
    monkeypatch.setattr(
        run_folder, "append_to_file", lambda *parts: (signal.raise_signal(number), append(*parts))
    )
    try:
        result = hedgerow("run", "--out", tmp_path, "--set", "defense.name=median")
    finally:
        assert signal.signal(number, handler) is signal.default_int_handler
    saved = SavedRun(tmp_path)
    assert result.exit_code == 128 + number
    assert result.stderr == f"stopped after round 1: resume {tmp_path}\n"
    assert (saved.summary()["status"], saved.summary()["rounds"]) == ("interrupted", 1)
    model = safetensors.numpy.load_file(saved.model_file)
    np.testing.assert_equal(model, load_state(saved.checkpoint_file)["model"])


def test_a_disk_that_fills_at_any_write_loses_no_finished_round(run, tmp_path, monkeypatch, capsys):
    keys = SHORT["central"]
    expected, sync = outcome(run(keys).path), os.fsync
    for room in count():
        out, writes = tmp_path / str(room), count()

        def filling(descriptor, room=room, writes=writes):
            if stat.S_ISREG(os.fstat(descriptor).st_mode) and next(writes) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            sync(descriptor)

        capsys.readouterr()
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", filling)
            try:
                run({**keys, "out": str(out)})
                break
            except HedgerowError as error:
                assert str(error).endswith("No space left on device")  # noqa: PT017
        assert not list(out.glob("*.partial"))
        assert outcome(run({**keys, "out": str(out), "resume": True}).path) == expected
        assert capsys.readouterr().out.count("\nround ") == keys["rounds"]
    assert room == 8


def flip(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def assert_refused(folder, cause, *arguments):
    before = contents(folder)
    result = hedgerow("run", "--out", folder, "--resume", *arguments)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr
    assert contents(folder) | {".lock": b""} == before | {".lock": b""}


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("checkpoint.pt", flip, "checkpoint.pt is damaged"),
        ("checkpoint.pt", lambda data: b"", "checkpoint.pt is damaged"),
        ("checkpoint.pt", None, "checkpoint is gone"),
        ("rounds.jsonl", lambda data: data.replace(b'"loss": ', b'"loss": 1'), "was changed"),
        ("rounds.jsonl", lambda data: b"[]\n" + data, "line 1 of"),
        ("rounds.jsonl", lambda data: data[:-9], "does not end at the checkpoint"),
        ("rounds.jsonl", lambda data: data * 2, "does not end at the checkpoint"),
        ("rounds.jsonl", None, "does not end at the checkpoint"),
        ("config.toml", lambda data: data.replace(b"seed = 0", b"seed = 1"), "seed = 1, but"),
        ("config.toml", lambda data: b"", "but the run has"),
        ("config.toml", None, "there is no run"),
    ],
)
def test_a_damaged_folder_is_one_line_and_stays_as_it_is(run, name, damage, cause):
    file = run(SHORT["central"]).path / name
    if damage:
        file.write_bytes(damage(file.read_bytes()))
    else:
        file.unlink()
    assert_refused(file.parent, cause)


def test_another_config_or_a_second_process_is_refused(run):
    folder = run(SHORT["central"]).path
    assert_refused(folder, "train.lr = 0.1, but the run has 0.2", "--set", "train.lr=0.1")
    with RunFolder(folder).locked():
        assert_refused(folder, "still going")
    assert hedgerow("run", "--out", folder, "--resume", "--set", "timeout=9").exit_code == 0


def test_data_may_move_but_not_change(run, tmp_path):
    rows = np.random.default_rng(0).integers(2, size=(60, 58))
    for name in ("first", "moved"):
        np.savetxt(tmp_path / name, rows, "%d", ",")
    rows[31, 7] += 1
    np.savetxt(tmp_path / "changed", rows, "%d", ",")
    keys = {"data.name": "spambase", "data.path": str(tmp_path / "first"), "data.partition": "iid"}
    finished = run({**SHORT["central"], **keys, "defense.name": "median"})
    assert_refused(finished.path, "data set is not the", "--set", f"data.path={tmp_path}/changed")
    moved = {"out": str(finished.path), "resume": True, "data.path": str(tmp_path / "moved")}
    assert run(moved).model == finished.model


def test_a_folder_cannot_have_code_imported(run, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_net.py").write_text(FROZEN_MODEL.format(bias=1))
    code = {"model.name": "own_net:build", "model.path": str(tmp_path)}
    folder = run(SHORT["central"] | code | {"defense.name": "median"}).path
    (folder / "own_net.py").write_text(f"open({str(folder / 'imported')!r}, 'w')")
    config = folder / "config.toml"
    config.write_text(config.read_text().replace(str(tmp_path), str(folder)))
    monkeypatch.delitem(sys.modules, "own_net")
    sys.path.remove(str(tmp_path))
    assert_refused(folder, "if you trust it, set model.name = 'own_net:build' and model.path")
    assert_refused(folder, "set model.path", "--set", "model.name=own_net:build")
    assert run(code | {"out": str(folder), "resume": True}).summary["status"] == "completed"
    assert not (folder / "imported").exists()


def test_frozen_weights_may_not_change(tmp_path):
    for name in ("first", "changed"):
        (tmp_path / f"{name}.py").write_text(FROZEN_MODEL.format(bias=len(name)))
    first, changed = (
        Origin.of(config, config.task(), None)
        for name in ("first", "changed")
        for config in [resolve({"model.name": f"{name}:build", "model.path": str(tmp_path)})]
    )
    with pytest.raises(HedgerowError, match="the model is not the one"):
        replace(changed, keys=first.keys).check_same_as(first)


@pytest.mark.parametrize(("mode", "accuracy"), [("central", 0.944), ("gossip", 0.924)])
def test_a_folder_of_format_1_resumes(run, tmp_path, mode, accuracy):
    """The accuracy is what that release reached without a break."""
    folder = SavedRun(shutil.copytree(RELEASED / mode, tmp_path / mode))
    checkpoint, log = folder.checkpoint_file.read_bytes(), folder.rounds_file.read_bytes()
    assert (folder.summary()["status"], len(list(folder.lines()))) == ("interrupted", 3)
    weights = safetensors.numpy.load_file(folder.model_file)
    at = checkpoint.index(max(weights.values(), key=np.size).tobytes()[:64])
    folder.checkpoint_file.write_bytes(
        checkpoint[:at] + flip(checkpoint[at:][:2]) + checkpoint[at + 2 :]
    )
    assert_refused(folder.path, "is damaged")

    folder.checkpoint_file.write_bytes(checkpoint)
    resumed = run({"out": str(folder.path), "resume": True})
    assert folder.rounds_file.read_bytes().startswith(log)
    assert (resumed.summary["status"], len(resumed.rounds)) == ("completed", 6)
    assert resumed.summary["accuracy"] == pytest.approx(accuracy, abs=0.015)
    assert stat.S_IMODE(folder.checkpoint_file.stat().st_mode) == 0o600


def test_a_folder_is_read_without_torch(run):
    folder = run(SHORT["gossip"]).path
    with (folder / "rounds.jsonl").open("a") as stream:
        stream.write('{"round": 6, "sec')
    program = (
        "import sys; from hedgerow.experiments.saved_run import SavedRun\n"
        "r = SavedRun(sys.argv[1])\n"
        "print(r.keys()['model.name'], r.summary()['rounds'], [x['round'] for x in r.lines()],"
        " len(r.graph()['senders']), 'torch' in sys.modules)"
    )
    shown = subprocess.check_output([sys.executable, "-c", program, folder], cwd=ROOT, text=True)
    edges = resolve(SHORT["gossip"]).protocol().network.edges
    assert shown == f"linear 4 [2, 4] {len(edges.senders)} False\n"
