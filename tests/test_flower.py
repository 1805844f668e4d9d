"""The real `flwr run`, with its SuperLink and Ray."""

import json
import re
import runpy
import subprocess

import pytest
from flwr.app import Context, Message, RecordDict

from benchmarks.flower import IN_RAY, ROOT, flwr_run, private_flower
from hedgerow import flower_private
from hedgerow.server_app.grids.local import LocalGrid
from tests.conftest import Finished, assert_same_gossip


@pytest.fixture(scope="module")
def flwr():
    with private_flower() as environment:

        def call(command):
            done = subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=280, check=True
            )
            return done.stdout + done.stderr

        yield call


def test_flowers_private_names_are_where_flower_private_expects_them():
    run_id = flower_private.ensure_task_identity()
    message = Message(RecordDict(), 5, "train")
    flower_private.set_message_id(message, "abc")
    assert (message.metadata.run_id, message.metadata.message_id) == (run_id, "abc")
    assert flower_private.Run.create_empty(run_id).run_id == run_id


@pytest.mark.parametrize("federation", [{}, IN_RAY], ids=["beside the server", "in Ray"])
def test_flwr_run_agrees_with_hedgerow_run(flwr, run, tmp_path, federation):
    keys = {"rounds": 12, "attack.name": "lie"}
    log = flwr(flwr_run({**keys, "out": str(tmp_path)}, federation=federation))
    assert ("runs in the ServerApp's process" in log) == (not federation)
    assert "No additional application dependencies" in log
    assert f"folder    {tmp_path}" in log
    theirs, ours = Finished(tmp_path).summary, run(keys).summary
    assert theirs["status"] == "completed"
    for key in ("accuracy", "tpr", "fpr"):
        assert theirs[key] == pytest.approx(ours[key], abs=0.01)


def test_gossip_over_several_supernodes_equals_one_host(flwr, run, tmp_path):
    keys = {
        "mode": "gossip",
        "rounds": 12,
        "report-every": 6,
        "attack.name": "dissensus",
        "dro.steps": 2,
    }
    flwr(flwr_run({**keys, "hosts": 3, "out": str(tmp_path)}, supernodes=3))
    assert_same_gossip(Finished(tmp_path), run(keys))


def last_result(log):
    *_, (accuracy, refused) = re.findall(r"accuracy (\S+), refused (\d+)", log) or [
        pytest.fail(log)
    ]
    return float(accuracy), int(refused)


@pytest.mark.parametrize(
    ("example", "attackers"), [("pytorch", 5), ("scikit-learn", 2), ("legacy", 2)]
)
def test_the_examples_learn_and_refuse_their_attackers(flwr, example, attackers, capsys):
    folder = ROOT / "examples" / example
    app = runpy.run_path(str(*folder.glob("*_app.py")))
    grid = LocalGrid(app["client"], 8)
    app["server"](grid, Context(grid.run.run_id, 1, {}, RecordDict(), {"rounds": 5}))
    accuracy, refused = last_result(capsys.readouterr().out)
    assert (accuracy > 0.8, refused) == (True, attackers)

    # Here Flower draws the node ids, and so the probes: an honest client may be unlucky.
    accuracy, refused = last_result(flwr(flwr_run({}, supernodes=8, app=folder)))
    assert accuracy > 0.7
    assert attackers <= refused < 8


def test_a_failed_flwr_run_is_plain_to_see(flwr):
    log = flwr(flwr_run({"defense.name": "krumm"}))
    assert "hedgerow: FAILED: unknown defense.name 'krumm'" in log
    runs = json.loads(flwr(["flwr", "ls", "--format", "json"]))["runs"]
    assert "finished:failed" in [run["status"] for run in runs]
