"""Runs `hedgerow sweep` with workers that take notes: `NOTES [--two-nodes] ARGUMENT...`."""

import json
import os
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import psutil

from hedgerow.cli import app
from hedgerow.experiments.sweeps.cluster import unobtrusive
from hedgerow.server_app import in_process

CRASHING_SEED = 13


def noted_run(notes, nodes, keys):
    import ray

    raylet = psutil.Process().parent()
    node = ray.get_runtime_context().get_node_id()
    daemons = [raylet.parent(), *raylet.parent().children(recursive=True)]
    note = {
        "node": node,
        "out": keys["out"],
        "home": str(Path.home()),
        "listeners": [
            link.laddr.ip
            for link in psutil.net_connections()
            if link.status == "LISTEN" and link.pid in {daemon.pid for daemon in daemons}
        ],
        "provider": _provider(raylet.environ()["HOME"]),
        "usage": raylet.environ()["RAY_USAGE_STATS_ENABLED"],
        "authentication": raylet.environ().get("RAY_AUTH_MODE"),
    }
    Path(notes, f"{node}-{keys['seed']}.json").write_text(json.dumps(note))
    if keys["seed"] == CRASHING_SEED:
        os._exit(1)
    while len({file.name.split("-")[0] for file in Path(notes).iterdir()}) < nodes:
        time.sleep(0.05)  # or the first worker to start might take every cell
    in_process.run_in_process(keys)


def _provider(home):
    """What Ray's daemons conclude of their cloud, with their way of asking taken away."""
    from ray._common.usage import usage_lib

    with patch.object(usage_lib, "get_cloud_from_metadata_requests", return_value="asked"):
        found = usage_lib.get_cluster_config_to_report(f"{home}/ray_bootstrap_config.yaml")
    return found.cloud_provider


def main(notes, *arguments):
    two_nodes = arguments[0] == "--two-nodes"
    in_process.run_in_process = partial(noted_run, notes, 1 + two_nodes)
    if not two_nodes:
        app(["sweep", *arguments])
    with TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ.update(unobtrusive(home))
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=1, include_dashboard=False)
            app(["sweep", *arguments[1:], "--address", cluster.address])
        finally:
            cluster.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
