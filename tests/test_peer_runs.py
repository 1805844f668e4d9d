"""Whole gossip runs on real sites, which are threads of this process."""

import json
import shutil
import threading
import time

import numpy as np
import pytest
import safetensors.numpy

from hedgerow.client_app import peers as site_side
from hedgerow.errors import HedgerowError
from hedgerow.experiments.keys import resolve
from hedgerow.gossip.nodes import Nodes
from hedgerow.gossip.peers import legs
from hedgerow.server_app.peers import PeerDriver
from tests.peers import Federation
from tests.stops import interrupted_after

KEYS = {"mode": "gossip", "clients": 4, "topology.name": "complete", "model.name": "linear"}
KEYS |= {"attack.name": "none", "rounds": 12, "report-every": 3, "device": "cpu"}
TIMEOUT = {"peers.timeout": 3.0}
"""For tests that must wait one out. A round takes some milliseconds."""


@pytest.fixture
def federation(tmp_path):
    return lambda keys=None: Federation(tmp_path, KEYS | (keys or {}))


def intercept(sites, client, change):
    """Have `change(serve, content)` answer for one site."""
    serve = sites.serve
    sites.serve = lambda asked, content: (
        change(lambda: serve(asked, content), content) if asked == client else serve(asked, content)
    )


@pytest.mark.parametrize(
    "keys",
    [
        {"topology.name": "line", "defense.name": "fedavg", "shift.q": 0.3},
        {"clients": 5, "attack.name": "dissensus", "attack.nodes": "1,2", "defense.samples": 999},
    ],
    ids=["plain", "attacked"],
)
def test_real_sites_equal_their_simulation(federation, run, keys):
    keys = keys | {"train.batch-size": 999}  # whole shards, since a real site draws in secret
    sites, simulated = federation(keys), run(KEYS | keys)
    real, stacks = sites.run(), safetensors.numpy.load(simulated.model)
    for row, client in enumerate(stacks["nodes"]):
        for name, array in sites.model(real, client).items():
            assert array == pytest.approx(stacks[name][row], abs=1e-4)
    for key in ("round", "offered", "refused"):
        assert [line[key] for line in real.rounds] == [line[key] for line in simulated.rounds]
    if "attack.nodes" in keys:
        assert real.summary["tpr"] == simulated.summary["tpr"]
    else:
        assert (real.summary["tpr"], real.summary["fpr"]) == (None, None)
        assert 0 < real.summary["accuracy_l2"] < real.summary["accuracy"]

    assert not (real.path / "model.safetensors").exists()
    assert not any(reply.array_records for reply in sites.replies)


def test_a_resume_loses_no_round_and_changes_no_bit(federation, monkeypatch):
    sites = federation()
    unbroken = sites.run("unbroken")
    steps, step = [], Nodes.step
    monkeypatch.setattr(Nodes, "step", lambda nodes, n: steps.append(n) or step(nodes, n))
    with interrupted_after(6):  # in the middle of a leg that the sites have finished
        sites.run()
    resumed = sites.run()
    assert sorted(steps) == sorted(4 * list(range(1, 13)))
    assert [line["sites"] for line in resumed.rounds] == [line["sites"] for line in unbroken.rounds]
    np.testing.assert_equal(sites.model(resumed, 2), sites.model(unbroken, 2))


def test_a_site_that_crashes_is_asked_again_and_rejoins(federation, monkeypatch):
    sites, step, crashes = federation(), Nodes.step, [ZeroDivisionError]

    def crashing(nodes, number):
        if nodes.nodes[0] == 1 and number == 9 and crashes:
            raise crashes.pop()
        step(nodes, number)

    monkeypatch.setattr(Nodes, "step", crashing)
    finished = sites.run()
    assert not crashes
    assert finished.summary["site_rounds"] == dict.fromkeys(sites.names, 12)
    # It lost some steps, so the rule may find its model poor. But all hear it, and it hears all.
    last = finished.rounds[-1]
    assert (last["offered"], last["failed_sites"]) == (dict.fromkeys("0123", 3 * 3), {})
    assert not any("sent no model" in reasons for reasons in last["refused"].values())


def test_two_halves_that_fell_out_of_step_come_together(federation, monkeypatch):
    keys = {"rounds": 60, "report-every": 10, "defense.name": "fedavg", **TIMEOUT}
    sites, step, healed = federation(keys), Nodes.step, threading.Barrier(4, timeout=60)

    def parted(nodes, number):
        if number == (31 if nodes.nodes[0] < 2 else 11):
            healed.wait()
        if nodes.nodes[0] < 2 and number in range(31, 41):
            time.sleep(0.1)  # or they might end the run before the others' threads wake
        step(nodes, number)

    monkeypatch.setattr(Nodes, "step", parted)
    lines = sites.run().rounds
    assert lines[1]["refused"]["3"]["sent no model"] >= 20
    assert (lines[-1]["refused"], sum(lines[-1]["offered"].values())) == ({}, 10 * 12)


def test_a_leg_that_runs_over_ends_early_and_the_next_goes_on(federation, monkeypatch):
    sites, orders = federation({"rounds": 9, "defense.name": "fedavg"}), PeerDriver._orders
    monkeypatch.setattr(
        PeerDriver,
        "_orders",
        lambda *given: {
            site: leg.model_copy(update={"seconds": 0.0}) for site, leg in orders(*given).items()
        },
    )
    assert [(line["round"], line["refused"]) for line in sites.run().rounds] == [
        (stop, {}) for stop in (3, 6, 9)
    ]
    assert len(sites.replies) == 3 * 4


@pytest.mark.parametrize("fault", ["revoked", "offline", "silent"])
def test_a_missing_site_does_not_stop_the_run(federation, fault):
    sites, orders = federation(TIMEOUT if fault == "silent" else {}), []
    if fault == "revoked":
        del sites.roster[3]
    elif fault == "offline":
        sites.offline.add(3)
    else:
        intercept(sites, 3, lambda serve, content: orders.append(content) or sites.over.wait())
    finished = sites.run()
    assert finished.summary["site_rounds"] == {"s0": 12, "s1": 12, "s2": 12, "s3": 0}
    assert finished.summary["refused"]["3"] == {"sent no model": 3 * 12}
    why = {"revoked": {}, "offline": {"s3": "not connected"}, "silent": {"s3": "no reply in time"}}
    assert finished.rounds[0]["failed_sites"] == finished.rounds[-1]["failed_sites"] == why[fault]
    assert len(orders) <= 1


def test_a_full_disk_at_most_sites_stops_the_run_and_it_resumes(federation, monkeypatch):
    sites, save_state = federation({"rounds": 6}), site_side.save_state

    def full(path, state):
        if state["progress"]["stepped"] > 3:
            raise HedgerowError("No space left on device")
        save_state(path, state)

    with monkeypatch.context() as patch:
        patch.setattr(site_side, "save_state", full)
        patch.setattr("hedgerow.server_app.peers._TRIES", 1)
        with pytest.raises(HedgerowError, match=r"fewer than 2 sites reached round 6.*No space"):
            sites.run()
    assert [line["round"] for line in sites.run().rounds] == [3, 6]


@pytest.mark.parametrize("harm", ["damaged", "gone"])
def test_a_site_never_starts_afresh_unasked(federation, harm):
    sites = federation({"rounds": 6, **TIMEOUT})

    def spoiled(serve, content):
        for file in sites.sites[0].state.glob("*/checkpoint.pt"):
            file.write_bytes(b"x") if harm == "damaged" else shutil.rmtree(file.parent)
        return serve()

    intercept(sites, 0, spoiled)
    assert f"checkpoint.pt is {harm}" in sites.run().rounds[-1]["failed_sites"]["s0"]


@pytest.mark.parametrize(
    ("lie", "verdict"),
    [
        ({"accuracy": 0.0}, None),
        ({"accuracy": float("nan")}, "malformed"),
        ({"played": 4}, "not asked to play"),
        ({"refused": {"1": {"bad": 4}}}, "more models than it was sent"),
        ({"refused": {"0": {"bad": 1}}}, "cannot have seen"),
        ({"refused": {"1": {"\x1b[2J": 1}}}, "not printable"),
        ({"shifted": {"status": 1.0}}, "cannot have seen"),
    ],
)
def test_a_false_report_moves_nothing(federation, lie, verdict):
    sites = federation({"rounds": 3})

    def lying(serve, content):
        reply = serve()
        answer = json.loads(reply[legs.ANSWER][legs.ANSWER])
        answer["reports"]["3"] |= lie
        reply[legs.ANSWER][legs.ANSWER] = json.dumps(answer)
        return reply

    intercept(sites, 0, lying)
    [line] = sites.run().rounds
    honest = [line["sites"][name]["accuracy"] for name in sites.names[1:]]
    assert min(honest) <= line["accuracy"] <= max(honest)
    assert verdict in line["failed_sites"]["s0"] if verdict else not line["failed_sites"]


@pytest.mark.parametrize(
    "keys", [{"defense.name": "oracle"}, {"topology.weights": "data-size"}], ids=str
)
def test_what_only_a_simulation_can_know_is_refused(keys):
    with pytest.raises(HedgerowError, match="only in a simulation"):
        resolve(KEYS | {"sites": "a,b,c,d"} | keys)
