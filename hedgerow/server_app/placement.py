"""Decides where simulated clients train: on Flower's SuperNodes, or beside the ServerApp."""

import threading

import torch
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from hedgerow import client_app
from hedgerow.client_app import blocks
from hedgerow.errors import HedgerowError
from hedgerow.experiments.config import Config, GossipConfig
from hedgerow.experiments.dotted import flatten
from hedgerow.flower_private import is_simulation
from hedgerow.flower_private.simulation import joins_a_cluster
from hedgerow.server_app.grids.local import LocalGrid
from hedgerow.server_app.hosts import Hosts, awaited
from hedgerow.tasks.devices import find_device

# Flower's default federation: two SuperNodes of two cores each.
_USUAL_NODES, _USUAL_CORES = 2, 4


class _Beside(LocalGrid):
    """Flower stops a run by ending its main thread, and leaves the ServerApp's running a while."""

    def exchange(self, messages: list[Message], timeout: float | None) -> list[Message]:
        replies = super().exchange(messages, timeout)
        # A closing interpreter refuses work, which must not be recorded as the clients' failure.
        if not threading.main_thread().is_alive():
            raise SystemExit
        return replies


def find_hosts(grid: Grid, config: Config) -> Hosts:
    """Return the fastest hosts. They train on a GPU whenever the ServerApp has chosen one."""
    keys, device = flatten(config.tables()), find_device(config.device)
    if isinstance(grid, LocalGrid):
        return Hosts(grid, ConfigRecord(keys))
    beside = Hosts(_Beside(client_app.app), ConfigRecord(keys))
    if is_simulation(grid) and not _ray_has_more(grid, config, device.type):
        print(
            "note: the ClientApp runs in the ServerApp's process, since Ray has no more machines, "
            "GPUs or cores to give it",
            flush=True,
        )
        return beside
    if device.type == "cpu":
        return Hosts(grid, ConfigRecord(keys))
    # Named outright, so that a host which joins later without a GPU fails and does not crawl.
    hosts = Hosts(grid, ConfigRecord({**keys, "device": str(device)}))
    replies = hosts.ask("query.gpus", [RecordDict() for _ in hosts.nodes()], config.timeout)
    sights = [
        reply.content.config_records.get(blocks.CONFIG, ConfigRecord())
        for reply in replies
        if reply and reply.has_content()
    ]
    lacking = [sight for sight in sights if not sight.get("usable")]
    if not lacking:
        return hosts
    if not all(sight.get("managed") for sight in lacking):
        raise HedgerowError(
            f"the ServerApp has {device}, but {len(lacking)} of {len(replies)} SuperNodes do not: "
            'give each a GPU, or set device = "cpu"'
        )
    print(
        f"note: Flower hides {device} from its ClientApps, so they run on it in the ServerApp's "
        'process. To run them in Ray, add --federation-config "client-resources-num-gpus=1"',
        flush=True,
    )
    return beside


def _ray_has_more(grid: Grid, config: Config, device: str) -> bool:
    """Whether it has enough to pay for its polls, its copies and a data set in every actor."""
    if isinstance(config, GossipConfig) and config.hosts > 1:
        return True  # as the run asks
    nodes = awaited(lambda: [*grid.get_node_ids()], "no SuperNode connected")
    on_cpu, several_nodes = device == "cpu", len(nodes) > _USUAL_NODES
    if not (joins_a_cluster() or (several_nodes if on_cpu else torch.cuda.device_count() > 1)):
        return False  # so training need not wait the seconds that Ray takes to start
    import ray

    awaited(ray.is_initialized, "Ray did not start")
    if sum(machine["Alive"] for machine in ray.nodes()) > 1:
        return True
    resources: dict[str, float] = ray.cluster_resources()
    if not on_cpu:
        return resources.get("GPU", 0) > 1
    # One process's threads share Python's lock, which many cores would queue for.
    return several_nodes and resources.get("CPU", 0) > _USUAL_CORES
