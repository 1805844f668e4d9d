"""Gossip among six sites on separate hosts, with real Flower processes. One site may attack."""

import signal
import subprocess
import sys
from collections import Counter

import pytest

from benchmarks.gossip_sites import ATTACKED, HONEST, SITES, beside_simulation
from benchmarks.hosts import PATIENCE, await_that, can_make_hosts
from benchmarks.testbed import PEER_PORT, testbed
from hedgerow.deploy.roster import Roster
from hedgerow.deploy.server import found
from hedgerow.experiments.saved_run import SavedRun
from hedgerow.gossip.mail import MISSING
from tests import intruder

pytestmark = pytest.mark.skipif(not can_make_hosts(), reason="needs network namespaces")

SPAN = 20
SLOW = ATTACKED | {"model.name": "linear", "topology.name": "complete", "report-every": SPAN}
SLOW |= {"peers.timeout": 20.0, "peers.leg": 20.0}
WORKER = "client_app.worker"


@pytest.fixture(scope="module")
def bed(tmp_path_factory):
    with testbed(tmp_path_factory.mktemp("hosts"), SITES) as bed:
        bed.start()
        yield bed


@pytest.fixture(scope="module")
def slow(bed):
    """Delay and loss at one site also make a run last long enough to be disturbed."""
    bed.hosts["site0"].degrade(delay_ms=80, jitter_ms=20, loss_percent=1)
    return bed


def is_playing(host):
    return "ESTAB" in host.call("ss", "-Htn", f"sport = :{PEER_PORT}").stdout


class Run:
    def __init__(self, bed, out, keys):
        self._bed, self._saved = bed, SavedRun(out)
        self._process = bed.submit(SLOW | keys | {"out": str(out)})
        self.until(lambda lines: lines, "a first report")

    def lines(self):
        return list(self._saved.lines()) if self._saved.exists() else []

    def until(self, condition, what):
        await_that(lambda: self._process.poll() is not None or condition(self.lines()), what)
        assert condition(self.lines()), self._bed.hosts["server"].log("run")

    def until_heard(self, node, heard):
        """Wait for a new report in which the others heard this node in every round, or in none."""
        known = len(self.lines())

        def holds(line):
            missed = line["refused"].get(str(node), {}).get(MISSING, 0)
            return missed == 0 if heard else missed == line["offered"][str(node)]

        self.until(lambda lines: any(map(holds, lines[known:])), f"node {node}: {heard=}")

    def resume(self):
        assert self._process.wait(PATIENCE) != 0
        self._process = self._bed.submit({"out": str(self._saved.path), "resume": True})

    def finish(self, accuracy=0.85):
        assert self._process.wait(PATIENCE) == 0, self._bed.hosts["server"].log("run")
        summary = self._saved.summary()
        assert [n["round"] for n in self.lines()] == [*range(SPAN, summary["rounds"] + 1, SPAN)]
        assert summary["accuracy"] > accuracy
        return summary


def test_it_is_within_a_point_of_its_simulation(bed, tmp_path):
    simulated, real = beside_simulation(bed, ATTACKED, tmp_path)
    assert real["accuracy"] == pytest.approx(simulated["accuracy"], abs=0.01)
    assert real["tpr"] > 0.95


def test_a_killed_site_and_a_parted_one_rejoin(slow, tmp_path):
    run = Run(slow, tmp_path, {"rounds": 900})
    run.until(lambda lines: len(lines) > 1, "a second leg")
    slow.hosts["site1"].signal()
    slow.hosts["site2"].cut()
    run.until_heard(1, False)
    slow.hosts["site2"].heal()
    slow.start("site1")
    run.until_heard(1, True)
    run.until_heard(2, True)
    assert run.finish()["site_rounds"] == dict.fromkeys(HONEST, 900)
    assert any(
        "site2" not in n["sites"] or n["sites"]["site2"]["played"] < SPAN for n in run.lines()
    )


def test_no_round_is_lost_with_the_serverapp_or_the_superlink(slow, tmp_path):
    run = Run(slow, tmp_path, {"rounds": 300, "peers.leg": 10.0})
    for victim in ("flwr-serverapp", "flower_private.superlink"):
        known = run.lines()
        await_that(lambda: is_playing(slow.hosts["site3"]), "a leg")
        ups = slow.hosts["server"].log().count(" is up")
        assert slow.hosts["server"].processes(victim)
        slow.hosts["server"].signal(victim)
        if victim == "flower_private.superlink":
            await_that(lambda n=ups: slow.hosts["server"].log().count(" is up") > n, "a restart")
        run.resume()
        run.until(lambda lines, known=known: len(lines) > len(known), "a report after the resume")
        assert run.lines()[: len(known)] == known
    run.finish()
    played = Counter()
    for line in run.lines():
        played.update({name: site["played"] for name, site in line["sites"].items()})
    assert played == dict.fromkeys(HONEST, 300)


def test_a_silent_site_and_a_full_disk_do_not_stop_the_run(slow, tmp_path):
    run = Run(slow, tmp_path, {"rounds": 160})
    folder = max(slow.site("site4").state.glob("gossip-*"), key=lambda f: f.stat().st_mtime)
    [worker] = slow.hosts["site4"].processes(WORKER)
    # A disk that the checkpoint fills, mounted for that host alone.
    fill = 'cd "$0" && mount -t tmpfs -o size=$(wc -c <$1) full "$0" && cp $1 "$0"'
    on_host = ["nsenter", f"--target={worker.pid}", "--mount", "sh", "-c"]
    subprocess.run([*on_host, fill, folder, "checkpoint.pt"], check=True)
    slow.hosts["site3"].signal(WORKER, signal.SIGSTOP)
    try:
        # The three that are left hold no 7 and hardly a 5, and rightly forget them.
        rounds = run.finish(accuracy=0.7)["site_rounds"]
    finally:
        slow.hosts["site3"].signal(WORKER, signal.SIGCONT)
    assert [name for name in HONEST if rounds[name] < 160] == ["site3", "site4"]
    assert any("No space left" in line["failed_sites"].get("site4", "") for line in run.lines())


def test_intruders_are_refused_and_a_revoked_site_is_shut_out(slow, tmp_path):
    edges = [(a, b) for a in range(6) for b in range(a) if (a, b) != (4, 1)]
    (graph := tmp_path / "edges").write_text("".join(f"{a} {b}\n" for a, b in edges))
    keys = {"rounds": 400, "topology.name": "edge-list", "topology.path": str(graph)}
    found(tmp_path / "other", "192.0.2.1:1", ["site2"])
    run, target = Run(slow, tmp_path / "run", keys), Roster.read(slow.server.folder).sites["site1"]

    def offer(bundle, size=4):
        arguments = bundle, slow.site("site1").folder, target.peer_address, target.peer_name, size
        call = slow.hosts["site2"].call(sys.executable, intruder.__file__, *arguments)
        return call.stdout.split()[-1]

    neighbour = slow.site("site2").folder
    assert offer(tmp_path / "other/sites/site2") == "UNAVAILABLE"
    assert offer(slow.site("site4").folder) == "PERMISSION_DENIED"
    assert offer(neighbour) == "FAILED_PRECONDITION"
    assert offer(neighbour, size=2**20) == "RESOURCE_EXHAUSTED"
    slow.server.revoke("site2")
    run.until_heard(2, False)
    assert offer(neighbour) == "PERMISSION_DENIED"
    run.finish()
    reasons = {why for line in run.lines() for why in line["sites"]["site1"]["turned_away"]}
    assert reasons >= {"not a neighbour", "from another run or attempt", "too large, or cut short"}
