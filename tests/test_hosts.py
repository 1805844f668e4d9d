"""Where simulated clients train, and what travels to and from their hosts."""

import sys
import threading
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, RecordDict

from hedgerow import client_app
from hedgerow.client_app import blocks
from hedgerow.client_app.leak import Leak, read_leak
from hedgerow.experiments.keys import resolve
from hedgerow.flower_private.simulation import joins_a_cluster
from hedgerow.layout import Layout
from hedgerow.server_app import placement
from hedgerow.server_app.grids.local import LocalGrid
from hedgerow.strategies.attributed import AttributedGrid
from hedgerow.tasks import devices


@pytest.mark.parametrize(
    ("keys", "nodes", "machines", "resources", "in_ray"),
    [
        ({}, 2, [True], {"CPU": 64}, False),
        ({}, 50, [True], {"CPU": 4}, False),
        ({}, 3, [True], {"CPU": 5}, True),
        ({}, 2, [True, True], {"CPU": 2}, True),
        ({}, 2, [True, False], {"CPU": 2}, False),
        ({}, 2, [True], {"CPU": 2, "GPU": 2}, False),
        ({"device": "cuda"}, 8, [True], {"CPU": 64, "GPU": 1}, False),
        ({"device": "cuda"}, 2, [True], {"CPU": 2, "GPU": 2}, True),
        ({"mode": "gossip", "hosts": 2}, 2, [True], {"CPU": 2}, True),
    ],
)
def test_clients_go_to_ray_only_where_it_has_more_to_give(
    monkeypatch, capsys, keys, nodes, machines, resources, in_ray
):
    ray = SimpleNamespace(
        is_initialized=lambda: True,
        nodes=lambda: [{"Alive": alive} for alive in machines],
        cluster_resources=lambda: resources,
    )
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(placement, "is_simulation", lambda grid: True)
    monkeypatch.setattr(placement, "joins_a_cluster", lambda: len(machines) > 1)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: resources.get("GPU", 0))
    monkeypatch.setattr(devices, "is_usable", lambda name: True)
    monkeypatch.setattr("hedgerow.client_app.gpu.is_usable", lambda name: True)
    theirs = AttributedGrid(LocalGrid(client_app.app, nodes), poll=0.001)
    hosts = placement.find_hosts(theirs, resolve({"device": "cpu", **keys}))
    assert (hosts._grid is theirs) == in_ray
    assert ("runs in the ServerApp's process" in capsys.readouterr().out) != in_ray


def test_clients_beside_the_server_end_with_flowers_main_thread(monkeypatch):
    monkeypatch.setattr(placement, "is_simulation", lambda grid: True)
    monkeypatch.setattr(placement, "joins_a_cluster", lambda: False)
    theirs = AttributedGrid(LocalGrid(client_app.app))
    hosts = placement.find_hosts(theirs, resolve({"device": "cpu"}))
    assert hosts.ask("query.ping", [RecordDict()], None)[0].has_content()
    monkeypatch.setattr(threading.main_thread(), "is_alive", lambda: False)
    with pytest.raises(SystemExit):
        hosts.ask("query.ping", [RecordDict()], None)


def test_a_cluster_is_found_where_ray_looks_for_one(monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    assert not joins_a_cluster()
    with monkeypatch.context() as named:
        named.setenv("RAY_ADDRESS", "auto")
        assert joins_a_cluster()
    (tmp_path / "ray").mkdir()
    (tmp_path / "ray" / "ray_current_cluster").write_text("127.0.0.1:6379")  # as `ray start` does
    assert joins_a_cluster()


def test_a_record_that_clients_share_travels_once():
    model, turns = ArrayRecord([np.ones(3)]), [ConfigRecord({"turn": n}) for n in range(2)]
    contents = {c: RecordDict({"arrays": model, "turn": turns[c == 7]}) for c in (3, 7, 12)}
    block = blocks.pack(contents)
    assert len(block) == 3
    assert blocks.unpack(block) == contents


def leak_of(size, dtype=np.float32):
    return Leak(Layout.of({"weights": np.zeros(size, dtype)}))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_leak_holds_each_clients_latest_update_and_leaves_what_it_lent_alone(dtype):
    leak, rows = leak_of(5, dtype), torch.from_numpy(np.arange(605, dtype=dtype)).view(-1, 5)
    for client in range(120):
        leak.write(1000 - client, rows[client])
    lent, ids, attackers = read_leak(leak.record(4))
    assert (ids, attackers) == (list(range(1000, 880, -1)), 4)
    leak.write(999, rows[120])
    assert torch.equal(read_leak(leak.record(4))[0], rows[[0, 120, *range(2, 120)]])
    assert torch.equal(lent, rows[:120])

    leak.clear()
    assert [part.tolist() for part in read_leak(leak.record(1))[0]] == [[0] * 5]
    leak.write(8, rows[3])
    updates, ids, _ = read_leak(leak.record(1))
    assert (updates.tolist(), ids) == (rows[3:4].tolist(), [8])


def test_a_probe_changes_the_leak_without_copying_it():
    leak, update = leak_of(10_000), torch.ones(10_000)
    for client in range(50):
        leak.write(client, update)
    leak.record(1)
    tracemalloc.start()
    leak.write(7, 2 * update)
    total = float(read_leak(leak.record(1))[0].sum())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == 51 * 10_000
    assert peak < update.nbytes
