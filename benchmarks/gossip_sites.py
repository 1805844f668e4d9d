"""Gossip on separate hosts: its accuracy beside a simulation's, and its speed beside a relay's.

It needs what benchmarks/hosts.py needs.
"""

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


def accuracy(bed: Testbed, folder: Path, seed: int) -> list[object]:
    summaries = beside_simulation(bed, ATTACKED | {"seed": seed}, folder / f"seed-{seed}")
    return [seed, *(with_rates([summary]) for summary in summaries)]


def speed(route: str, out: Path) -> list[object]:
    """All that the rounds cost the server's clock counts, Flower's messages included."""
    summary = SavedRun(out).summary()
    rounds, seconds = summary["rounds"], summary["seconds"]
    return [route, rounds, f"{seconds:.1f}", f"{rounds / seconds:.3g}"]


def on_sites(bed: Testbed, route: str, out: Path, keys: dict[str, object]) -> list[object]:
    bed.run(UNDISTURBED | keys | {"sites": ", ".join(HONEST), "out": str(out)})
    return speed(route, out)


def relayed(folder: Path) -> list[object]:
    """Gossip over several hosts, as `flwr run` does it on Flower's own deployment."""
    folder.mkdir()
    with testbed(folder, HONEST) as bed:
        start_stock_flower(bed)
        write_app(folder / "app")
        keys = UNDISTURBED | {"rounds": 3, "report-every": 3, "hosts": len(HONEST)}
        bed.hosts["server"].call(*flwr_run(keys | {"out": str(folder / "run")}, app=folder / "app"))
    return speed("Relayed by stock Flower", folder / "run")


def main(folder: Path) -> None:
    with testbed(folder, SITES) as bed:
        bed.start()
        # No relay can be faster than these legs of one round, whose messages carry no model.
        stepwise = {"rounds": 8, "report-every": 1, "peers.leg": 1e-6}
        speeds = [
            on_sites(bed, "Peer to peer", folder / "direct", {"rounds": 3000}),
            on_sites(bed, "One Flower message a round", folder / "stepwise", stepwise),
        ]
        accuracies = [accuracy(bed, folder, seed) for seed in range(3)]
    print_table(["Seed", "Simulated (TPR / FPR)", "Real (TPR / FPR)"], accuracies)
    speeds.append(relayed(folder / "relay"))
    print_table(["Route", "Rounds", "Seconds", "Rounds a second"], speeds)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
