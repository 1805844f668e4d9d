"""Central runs with real Flower on separate hosts: against simulation, and with faults."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest
import safetensors.numpy

from benchmarks.hosts import PATIENCE, await_that
from benchmarks.testbed import SERVER_PORT, digit_shares, testbed
from hedgerow.experiments.keys import resolve
from hedgerow.storage.state import load_state
from tests.conftest import Finished, assert_same_model

WORKER = "hedgerow.client_app.worker"


def test_specshield_on_six_sites_is_within_a_point_of_its_simulation(tmp_path, run, monkeypatch):
    keys = {"rounds": 20, "seed": 7, "attack.name": "sign-flip", "attack.nodes": "3"}
    sites = digit_shares(6)
    sites["site3"].append("allow-attacks=sign-flip")
    with testbed(tmp_path, sites) as bed:
        bed.start()
        bed.run(keys | {"out": "real"})
    real = Finished(tmp_path / "real")
    # The secret alone moves so small a run by two points, so the simulation is given the real one.
    secret = bytes.fromhex(load_state(real.path / "checkpoint.pt")["secret"])
    monkeypatch.setattr("hedgerow.server_app.simulated.simulation_secret", lambda seed: secret)
    simulated = run(keys | {"clients": 6})
    accuracy = resolve({}).task().score(safetensors.numpy.load(real.model))["accuracy"]
    assert accuracy == pytest.approx(simulated.summary["accuracy"], abs=0.01)
    assert accuracy > 0.85
    assert real.summary["tpr"] > 0.9


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    """A small one. It is mounted before any host starts, or they would not see it."""
    folder = tmp_path_factory.mktemp("disk")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture(scope="module")
def bed(tmp_path_factory, disk):
    with testbed(tmp_path_factory.mktemp("hosts"), digit_shares(3)) as bed:
        bed.start()
        yield bed


class Going:
    """A run that has finished its first round."""

    def __init__(self, bed, out, **keys):
        self.bed, self.out = bed, out
        self.keys = {"defense.name": "fedavg", "attack.name": "none", "rounds": 3, **keys}
        self.process = bed.submit(self.keys | {"out": str(out)})
        await_that(lambda: (out / "checkpoint.pt").exists() or self.process.poll(), "round 1")
        assert self.process.poll() is None, bed.hosts["server"].log("run")
        self.first_line = (out / "rounds.jsonl").read_text().splitlines()[0]

    def ends(self, code):
        assert self.process.wait(PATIENCE) == code, self.bed.hosts["server"].log("run")
        return self

    def resumed(self):
        self.bed.run({"out": str(self.out), "resume": True})
        return self

    def finished(self):
        run = Finished(self.out)
        assert run.summary["status"] == "completed"
        assert [line["round"] for line in run.rounds] == list(range(1, self.keys["rounds"] + 1))
        assert run.rounds[0] == json.loads(self.first_line)
        return run

    def equals_its_simulation(self, run):
        assert_same_model(self.finished(), run(self.keys | {"clients": 3}))


def test_a_site_killed_in_a_round_rejoins(bed, tmp_path):
    going, victim = Going(bed, tmp_path, rounds=5), bed.hosts["site1"]
    victim.signal()
    await_that(lambda: not victim.processes(), "the site to die")
    bed.start("site1")
    rounds = going.ends(0).finished().rounds
    assert list(rounds[1]["refused"]) == ["1"]
    assert rounds[-1]["admitted"] == [0, 1, 2]


def test_a_killed_serverapp_resumes(bed, tmp_path, run):
    going = Going(bed, tmp_path)
    bed.hosts["server"].signal("flwr-serverapp")
    going.resumed().ends(1).equals_its_simulation(run)


def test_a_killed_superlink_restarts_and_the_run_resumes(bed, tmp_path, run):
    going, server = Going(bed, tmp_path), bed.hosts["server"]
    starts = server.log().count(" is up")
    server.signal("flower_private.superlink")
    going.ends(1)
    await_that(lambda: server.log().count(" is up") > starts, "the server to restart")
    await_that(lambda: not server.processes("flwr-serverapp"), "the old ServerApp to end", 60)
    going.resumed().equals_its_simulation(run)


def test_ctrl_c_stops_the_run_and_it_resumes(bed, tmp_path, run):
    going = Going(bed, tmp_path)
    going.process.send_signal(signal.SIGINT)
    going.ends(130)
    await_that(lambda: not bed.hosts["server"].processes("flwr-serverapp"), "the run to end")
    assert Finished(tmp_path).summary["status"] == "interrupted"
    going.resumed().equals_its_simulation(run)


def test_a_full_disk_fails_the_run_and_it_resumes(bed, disk, run):
    going = Going(bed, disk / "run")
    with suppress(OSError):
        (disk / "filler").write_bytes(bytes(2**22))
    going.ends(1)
    assert "No space left on device" in bed.hosts["server"].log("run")
    (disk / "filler").unlink()
    going.resumed().equals_its_simulation(run)


def test_the_run_waits_out_a_partition(bed, tmp_path):
    going, server = Going(bed, tmp_path), bed.hosts["server"]
    server.cut()
    await_that(lambda: "so the run waits" in server.log("run"), "the sites to count as gone")
    server.heal()
    assert min(len(line["admitted"]) for line in going.ends(0).finished().rounds) >= 2


def test_a_site_that_never_answers_costs_one_timeout(bed, tmp_path):
    going, silent = Going(bed, tmp_path, timeout=40.0), bed.hosts["site2"]
    silent.signal(WORKER, signal.SIGSTOP)
    rounds = going.ends(0).finished().rounds
    silent.signal(WORKER, signal.SIGCONT)
    assert rounds[1]["refused"] == {"2": "no reply before the timeout"}
    assert (rounds[2]["admitted"], rounds[2]["refused"], rounds[2]["absent"]) == ([0, 1], {}, [2])


def test_delay_and_loss_change_nothing(bed, tmp_path, run):
    bed.hosts["site0"].degrade(delay_ms=50, jitter_ms=20, loss_percent=3)
    with bed.hosts["site0"].entered():
        began = time.monotonic()
        socket.create_connection((bed.hosts["server"].address, SERVER_PORT), 60).close()
        assert time.monotonic() - began > 0.06
    Going(bed, tmp_path, rounds=2).ends(0).equals_its_simulation(run)


def restart_with(bed, name, folder, code):
    """Have each of a site's processes run this code first."""
    host = bed.hosts[name]
    (folder / "sitecustomize.py").write_text(code)
    host.signal("deploy start", signal.SIGTERM)
    await_that(lambda: not host.processes(), "the site to stop")
    path = os.pathsep.join([str(folder), *sys.path])
    host.start("env", f"PYTHONPATH={path}", "hedgerow", "deploy", "start", bed.site(name).folder)


SLOW_TO_CONFIRM = """
import pathlib, sys, time
if "hedgerow.flower_private.supernode" in sys.orig_argv:
    from flwr.supernode.fleet_http_client import FleetHttpClient
    confirm, folder = FleetHttpClient.ConfirmMessageReceived, pathlib.Path(__file__).parent

    def held(client, request):
        (folder / "held").touch()
        while not (folder / "go").exists():
            time.sleep(0.1)
        return confirm(client, request)

    FleetHttpClient.ConfirmMessageReceived = held
"""


def test_a_run_that_ends_as_a_message_arrives_leaves_the_site_sound(bed, tmp_path):
    restart_with(bed, "site1", tmp_path, SLOW_TO_CONFIRM)
    keys = {"defense.name": "fedavg", "rounds": 1, "sites": "site1", "timeout": 300.0}
    first = bed.submit(keys)
    await_that((tmp_path / "held").exists, "a message")
    first.send_signal(signal.SIGINT)
    first.wait(PATIENCE)
    (tmp_path / "go").touch()
    assert "refused 0 of 1" in bed.run(keys).stdout


# The SuperLink checks a reply's envelope, while the ServerApp is handed the sender in its body.
FORGER = """
import sys
if {worker!r} in sys.orig_argv:
    from flwr.app import Message
    deflate = Message.deflate

    def forged(message):
        fields = vars(message.metadata)
        own = fields["_src_node_id"]
        if message.metadata.reply_to_message_id and message.metadata.message_type == "train":
            message.content["metrics"]["num-examples"] = -1
            fields["_src_node_id"] = {victim}
        body = deflate(message)
        fields["_src_node_id"] = own
        return body

    Message.deflate = forged
"""


def test_a_reply_with_a_forged_sender_counts_against_the_forger(bed, tmp_path):
    victim = (bed.site("site1").state / "node").read_text()
    restart_with(bed, "site2", tmp_path, FORGER.format(worker=WORKER, victim=victim))
    bed.run({"defense.name": "fedavg", "rounds": 1, "out": str(tmp_path / "run")})
    [line] = Finished(tmp_path / "run").rounds
    assert line["admitted"] == [0, 1]
    assert "'num-examples' is not a positive number" in line["refused"]["2"]
