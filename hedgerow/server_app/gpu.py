"""Keeps simulated clients on the GPU, which `flwr run` hides from them by default."""

from flwr.app import ConfigRecord, RecordDict
from flwr.serverapp import Grid

from hedgerow import client_app
from hedgerow.client_app import blocks
from hedgerow.errors import HedgerowError
from hedgerow.experiments.config import Config
from hedgerow.experiments.dotted import flatten
from hedgerow.server_app.grids.local import LocalGrid
from hedgerow.server_app.hosts import Hosts
from hedgerow.tasks.devices import find_device


def find_hosts(grid: Grid, config: Config) -> Hosts:
    """Return hosts that train on a GPU whenever the ServerApp has chosen one."""
    keys, device = flatten(config.tables()), find_device(config.device)
    if device.type == "cpu" or isinstance(grid, LocalGrid):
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
        'process. To run them in Ray, add --federation-config "client-resources-num-gpus=0.5"',
        flush=True,
    )
    return Hosts(LocalGrid(client_app.app), ConfigRecord(keys))
