"""Sweeps at work: in a worker alone, on a private Ray, and on a cluster of two nodes."""

import json
import socket
import subprocess
import sys
import threading
from ipaddress import ip_address
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from typer.testing import CliRunner

from hedgerow.cli import app
from hedgerow.experiments.sweep_folder import CellFolder, read_sweep
from hedgerow.experiments.sweeps import parcels
from hedgerow.experiments.sweeps.cluster import Placement
from hedgerow.experiments.sweeps.conduct import conduct
from hedgerow.experiments.sweeps.grid import read_grid
from hedgerow.experiments.sweeps.plan import cell_of, plan
from hedgerow.experiments.sweeps.worker import Worker
from hedgerow.server_app.in_process import run_in_process
from tests.conftest import Finished
from tests.stops import after_round, interrupted_after
from tests.sweep_driver import CRASHING_SEED

SMALL = 'rounds = 3\nclients = 6\ndevice = "cpu"\ndefense.name = "median"\n'
TINY = {"rounds": 2, "data.name": "digits", "model.name": "linear", "device": "cpu"}


def worker(run=run_in_process):
    return Worker(run, torch.get_num_threads(), {})


class Sweeping:
    """A sweep file whose first cell was interrupted after one round."""

    def __init__(self, tmp_path, axes):
        self.file, self.out, self._notes = (tmp_path / n for n in ("grid.toml", "out", "notes"))
        self.file.write_text(f"{SMALL}[sweep]\n{axes}")
        self._notes.mkdir()
        self.first = plan(read_grid(str(self.file), {}))[1][0]
        self.broken = CellFolder(self.out, self.first.name).path
        with patch("hedgerow.experiments.sweeps.conduct.conduct"):
            self.command()
        with interrupted_after(1):
            run_in_process(self.first.keys | {"out": str(self.broken)})
        self.first_line = Finished(self.broken).rounds[0]

    def command(self, *options):
        return CliRunner().invoke(app, ["sweep", str(self.file), "--out", str(self.out), *options])

    def on_ray(self, *before, options=()):
        driver = [sys.executable, "-m", "tests.sweep_driver", self._notes, *before]
        return subprocess.run(
            [*driver, self.file, "--out", self.out, *options],
            cwd=Path(__file__).parent.parent,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def statuses(self):
        return [CellFolder(self.out, cell.name).status for cell in read_sweep(self.out).cells]

    def notes(self):
        return [json.loads(file.read_text()) for file in self._notes.iterdir()]

    def assert_resumed(self, run):
        resumed = Finished(self.broken)
        assert resumed.rounds[0] == self.first_line  # its seconds too, so it was not run again
        assert resumed.model == run(self.first.keys).model


def test_a_local_sweep_resumes_outlives_bad_cells_and_keeps_to_itself(tmp_path, run):
    sweeping = Sweeping(
        tmp_path,
        f"""
        case.interrupted = {{ seed = 1 }}
        case.crashing = {{ seed = {CRASHING_SEED} }}
        case."[b]failing" = {{ seed = 2, clients = 5000 }}
        case.stalling = {{ seed = 3, attack.name = "none", train.lr = 1e30 }}
        case.plain = {{ seed = 4 }}
        """,
    )
    assert sweeping.statuses() == ["unfinished"] + ["pending"] * 4
    done = sweeping.on_ray(options=["--workers=1"])
    assert sweeping.statuses() == ["completed", "failed", "failed", "stalled", "completed"], done
    assert done.returncode == 1
    assert "case=crashing: FAILED: its worker died" in done.stdout
    assert "case=[b]failing: FAILED: clients = 5000" in done.stdout
    assert "2 of 5 cells failed" in done.stderr
    sweeping.assert_resumed(run)

    note = sweeping.notes()[0]
    listeners = {ip_address(ip.removeprefix("::ffff:")) for ip in note["listeners"]}
    assert listeners
    assert all(ip.is_loopback for ip in listeners)
    assert (note["provider"], note["usage"], note["authentication"]) == ("local", "0", "token")
    assert note["home"] == str(Path.home())

    with patch("hedgerow.experiments.sweeps.engine.connected", side_effect=AssertionError):
        again = sweeping.command("--only=case=plain", "--only=case=stalling")
    assert again.exit_code == 0
    assert "2 done before" in again.output


def test_two_nodes_share_a_sweep_without_touching_its_folder(tmp_path, run):
    sweeping = Sweeping(tmp_path, "seed = [1, 2, 3]")
    done = sweeping.on_ray("--two-nodes")
    assert (done.returncode, sweeping.statuses()) == (0, ["completed"] * 3), done
    assert len({note["node"] for note in sweeping.notes()}) == 2
    for scratch in (Path(note["out"]) for note in sweeping.notes()):
        assert not scratch.is_relative_to(sweeping.out)
        assert not scratch.exists()
    sweeping.assert_resumed(run)


def test_a_folder_sent_home_in_mid_run_resumes_on_another_worker(tmp_path, run):
    keys, recorded, released = TINY | {"rounds": 3}, threading.Event(), threading.Event()
    first = worker()
    with after_round(1, lambda: (recorded.set(), released.wait(60))):
        first.begin(keys, {}, 0)
        assert recorded.wait(60)
        news = first.news(0)
        released.set()
        first.news(60)
    assert news.attempt is None
    assert news.parcel["rounds.jsonl"].count(b"\n") == 1
    end = worker().begin(keys, news.parcel, 60)
    assert end.parcel["rounds.jsonl"].startswith(news.parcel["rounds.jsonl"])
    assert Finished(parcels.unpack(end.parcel, tmp_path / "home")).model == run(keys).model


def test_a_folder_that_changes_while_it_is_read_is_read_again(tmp_path):
    files, read = [tmp_path / "a", tmp_path / "b"], Path.read_bytes
    for file in files:
        file.write_text("old")

    def read_and_change(path):
        if (content := read(path)) == b"old":
            for file in files:
                file.write_text("newer")
        return content

    with patch.object(Path, "read_bytes", read_and_change):
        assert parcels.pack(tmp_path) == {"a": b"newer", "b": b"newer"}


def test_what_was_left_out_of_a_table_is_said_once(tmp_path, capsys):
    table = tmp_path / "table.csv"
    table.write_text("x,label\n" + "".join(f"{i % 7 / 4},{i % 2}\n" for i in range(40)) + "7,\n")
    keys = TINY | {"data.name": "table", "data.path": str(table), "clients": 5}
    cells = [cell_of(keys | {"defense.name": "median", "seed": seed}, {}) for seed in (1, 2)]
    attempt = worker().begin(cells[0].keys, CellFolder(tmp_path, cells[0].name).path, 60).attempt
    for cell in cells:
        CellFolder(tmp_path, cell.name).record(attempt)
    with patch("hedgerow.experiments.sweeps.conduct.run_cells", return_value=(c for c in cells)):
        conduct(tmp_path, cells, run_in_process, Placement(), {})
    assert capsys.readouterr().out.count("no label") == 1


def test_an_address_where_nobody_listens_is_refused_at_once(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        result = CliRunner().invoke(
            app, ["sweep", "gossip-table-1", f"--out={tmp_path}", f"--address={address}"]
        )
    assert result.exit_code == 1
    assert f"cannot join the Ray cluster at {address}" in result.output


@pytest.mark.parametrize(
    ("name", "changes", "only", "score"),
    [
        ("specshield-table-6", {"clients": 10}, ["attack.rate=0.5"], "backdoor_accuracy"),
        ("gossip-table-2", {"clients": 12}, ["attack=lie", "defense=lpe-tsr"], "accuracy_l2"),
    ],
)
def test_a_papers_sweep_runs_when_made_tiny(name, changes, only, score, tmp_path):
    _, cells = plan(read_grid(name, TINY | changes | {"seed": 1, "dro.steps": 0}), only)
    for cell in cells:
        assert worker().begin(cell.keys, tmp_path / cell.name, 60).attempt.status == "completed"
        assert 0 <= Finished(tmp_path / cell.name).summary[score] <= 1
