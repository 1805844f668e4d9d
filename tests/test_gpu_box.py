"""Choosing the device, with a mock of a GPU: nothing may fall to the CPU without a word."""

import sys
from types import SimpleNamespace

import pytest
import torch

from hedgerow import client_app
from hedgerow.client_app import gpu as at_host
from hedgerow.errors import HedgerowError
from hedgerow.experiments.keys import resolve
from hedgerow.server_app.grids.local import LocalGrid
from hedgerow.server_app.placement import find_hosts
from hedgerow.strategies.attributed import AttributedGrid
from hedgerow.tasks import devices


def see_gpus(monkeypatch, count):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)


@pytest.fixture
def hosts_that(monkeypatch):
    """The hosts chosen by a ServerApp with a GPU, and the grid of those that Flower gave it."""

    def find(see, in_ray, device="auto"):
        see_gpus(monkeypatch, 1)
        monkeypatch.setattr(at_host, "is_usable", lambda name: see and name == "cuda")
        monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(is_initialized=lambda: in_ray))
        theirs = AttributedGrid(LocalGrid(client_app.app, nodes=2), poll=0.001)
        return find_hosts(theirs, resolve({"device": device})), theirs

    return find


def test_hosts_with_a_gpu_are_told_to_use_it(hosts_that, capsys):
    hosts, theirs = hosts_that(see=True, in_ray=True)
    assert (hosts._grid, hosts._run["device"]) == (theirs, "cuda")
    assert not capsys.readouterr().out


def test_where_ray_hides_the_gpu_the_clients_run_beside_the_server(hosts_that, capsys):
    hosts, _ = hosts_that(see=False, in_ray=True)
    assert isinstance(hosts._grid, LocalGrid)
    assert "client-resources-num-gpus=1" in capsys.readouterr().out


def test_real_supernodes_without_a_gpu_stop_the_run_unless_the_cpu_was_asked_for(hosts_that):
    with pytest.raises(HedgerowError, match="has cuda, but 2 of 2 SuperNodes do not"):
        hosts_that(see=False, in_ray=False)
    hosts, theirs = hosts_that(see=False, in_ray=False, device="cpu")
    assert (hosts._grid, hosts._run["device"]) == (theirs, "cpu")


@pytest.mark.parametrize(("name", "count"), [("cuda", 0), ("cuda:1", 1)])
def test_a_gpu_that_was_asked_for_and_is_missing_is_an_error(monkeypatch, name, count):
    see_gpus(monkeypatch, count)
    with pytest.raises(HedgerowError, match=f"sees {count} GPUs"):
        devices.find_device(name)


def test_a_gpu_that_torch_cannot_use_is_mentioned(monkeypatch, tmp_path, capsys):
    see_gpus(monkeypatch, 0)
    monkeypatch.setattr(devices, "_DRIVER", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices._note_unusable_gpu.cache_clear()
    assert devices.find_device("cpu").type == "cpu"
    assert not capsys.readouterr().err
    assert devices.find_device("auto").type == "cpu"
    assert "NVIDIA driver" in capsys.readouterr().err
