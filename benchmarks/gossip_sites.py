"""Gossip on separate hosts: its accuracy beside a simulation's, and its speed beside a relay's.

It needs what benchmarks/hosts.py needs.
"""

import argparse
import io
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import safetensors.numpy
import torch

from benchmarks.cells import print_table, with_rates
from benchmarks.flower import flwr_run
from benchmarks.stock import start_stock_flower
from benchmarks.testbed import Testbed, digit_shares, testbed
from hedgerow.deploy.flower_app import write_app
from hedgerow.experiments.keys import resolve
from hedgerow.experiments.saved_run import SavedRun
from hedgerow.server_app.in_process import run_in_process

HONEST = digit_shares(5)
SITES = HONEST | {"site5": [*HONEST["site0"], "allow-attacks=sign-flip"]}
GOSSIP = {"mode": "gossip", "device": "cpu"}
ATTACKED = GOSSIP | {"clients": len(SITES), "attack.name": "sign-flip", "attack.nodes": "5"}
UNDISTURBED = GOSSIP | {"clients": len(HONEST), "attack.name": "none", "topology.name": "complete"}


def beside_simulation(bed: Testbed, keys: dict[str, object], out: Path) -> list[dict[str, float]]:
    """The summaries of a simulated and a real run, both scored on the whole test set."""
    with redirect_stdout(io.StringIO()):
        run_in_process(keys | {"out": str(out / "simulated")})
    bed.run(keys | {"out": str(out / "real")})
    simulated, real = (SavedRun(out / kind).summary() for kind in ("simulated", "real"))
    task = resolve(keys).task()
    files = [bed.site(name).folder / real["site_model"] for name in HONEST]
    models = torch.stack([task.vector(safetensors.numpy.load_file(file)) for file in files])
    return [simulated, real | {"accuracy": float(task.evaluate(models)[0].mean())}]


def accuracy(folder: Path) -> None:
    rows = []
    with testbed(folder, SITES) as bed:
        bed.start()
        for seed in range(3):
            summaries = beside_simulation(bed, ATTACKED | {"seed": seed}, folder / f"seed-{seed}")
            rows.append([seed, *(with_rates([summary]) for summary in summaries)])
    print_table(["Seed", "Simulated (TPR / FPR)", "Real (TPR / FPR)"], rows)


def on_sites(folder: Path) -> dict[str, float]:
    """Rounds a second by the server's clock, so that Flower's messages count."""
    routes = {
        "Peer to peer": {"rounds": 1500},
        # No relay can be faster than these legs of one round, whose messages carry no model.
        "One Flower message a round": {"rounds": 4, "report-every": 1, "peers.leg": 1e-6},
    }
    rates = {}
    with testbed(folder, HONEST) as bed:
        bed.start()
        for route, keys in routes.items():
            bed.run(UNDISTURBED | keys | {"out": str(folder / route)})
            rates[route] = keys["rounds"] / SavedRun(folder / route).summary()["seconds"]
    return rates


def relayed(folder: Path, rounds: int = 2) -> float:
    """Gossip over several hosts, as `flwr run` does it on Flower's own deployment."""
    folder.mkdir()
    keys = UNDISTURBED | {"rounds": rounds, "report-every": rounds, "hosts": len(HONEST)}
    with testbed(folder, HONEST) as bed:
        start_stock_flower(bed)
        write_app(folder / "app")
        bed.hosts["server"].call(*flwr_run(keys | {"out": str(folder / "run")}, app=folder / "app"))
    summary = SavedRun(folder / "run").summary()
    # One more exchange fetches the first models, which a long run would not feel.
    return (summary["rounds"] + 1) / summary["seconds"]


def speed(folder: Path) -> None:
    rates = on_sites(folder) | {"Relayed by stock Flower": relayed(folder / "relay")}
    direct = rates["Peer to peer"]
    rows = [[route, f"{rate:.3g}", f"{direct / rate:.0f}"] for route, rate in rates.items()]
    print_table(["Route", "Rounds a second", "Times slower"], rows)


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    with TemporaryDirectory() as scratch:
        parts[parser.parse_args().part](Path(scratch))
