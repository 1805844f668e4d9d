"""Gossip's speed at 110 nodes beside two per-node designs, and its growth with the edges."""

import argparse
import json
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import per_node
from benchmarks.cells import Cell, print_table
from benchmarks.flower import flwr_run, private_flower
from benchmarks.speed.runs import measure

PER_NODE_APP = """
[project]
name = "per-node"
version = "1.0.0"
dependencies = []

[tool.flwr.app]
publisher = "hedgerow"
components = { serverapp = "per_node:server", clientapp = "per_node:client" }
config = { keys = "" }
"""


def message_seconds(keys: Cell) -> float:
    with TemporaryDirectory() as scratch, private_flower() as environment:
        app = Path(scratch, "app")
        app.mkdir()
        shutil.copy(per_node.__file__, app)
        (app / "pyproject.toml").write_text(PER_NODE_APP)
        Path(scratch, "keys").write_text(json.dumps(keys))
        command = flwr_run({"keys": f"{scratch}/keys"}, keys["clients"], app)
        log = subprocess.run(
            command, env=environment, capture_output=True, text=True, check=True
        ).stdout
    return float(re.findall(r"seconds a round: (\S+)", log)[0])


def our_round(interface: str, keys: Cell, rounds: int) -> tuple[float, float]:
    """Return seconds a round, scoring and checkpoints included, and peak megabytes."""
    _, report, _, peak = measure(interface, {**keys, "rounds": rounds, "report-every": rounds // 4})
    return report / (rounds // 4), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spambase", help="the data file, instead of a download")
    path = parser.parse_args().spambase
    keys = {"preset": "db-robust-spambase", "attack.name": "none", "defense.name": "lpe-tsr-paper"}
    keys |= {"clients": 110} | ({"data.path": path} if path else {})
    timings = {
        "hedgerow run": our_round("hedgerow run", keys, 1000)[0],
        "flwr run": our_round("flwr run", keys, 1000)[0],
        "hedgerow run, guarded lpe-tsr": our_round(
            "hedgerow run", keys | {"defense.name": "lpe-tsr"}, 1000
        )[0],
        "torch loop over nodes": per_node.loop_seconds(keys, 20),
        "a Flower message for each node": message_seconds(keys),
    }
    print_table(
        ["110 nodes", "ms a round", "times hedgerow run"],
        (
            [name, f"{1000 * seconds:.1f}", f"{seconds / timings['hedgerow run']:.1f}"]
            for name, seconds in timings.items()
        ),
    )
    rows = []
    sparse = {
        "mode": "gossip",
        "model.name": "linear",
        "data.partition": "iid",
        "topology.name": "k-regular",
    }
    for nodes, degree in ((250, 8), (500, 8), (1000, 8), (1000, 16)):
        # Batches of one, since a thousand nodes leave one or two of the digits to each.
        cell = {
            **sparse,
            "clients": nodes,
            "topology.degree": degree,
            "attack.fraction": 0.05,
            "train.batch-size": 1,
            "defense.samples": 1,
        }
        seconds, peak = our_round("hedgerow run", cell, 200)
        edges = nodes * degree // 2
        rows.append(
            [nodes, edges, f"{1000 * seconds:.1f}", f"{1e6 * seconds / edges:.1f}", f"{peak:.0f}"]
        )
    print_table(["nodes", "edges", "ms a round", "µs an edge", "peak MB"], rows)


if __name__ == "__main__":
    main()
