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

from benchmarks.cells import print_table
from benchmarks.flower import flwr_run
from benchmarks.stock import start_stock_flower
from benchmarks.testbed import Testbed, digit_shares, testbed
from hedgerow.deploy.flower_app import write_app
from hedgerow.experiments.keys import resolve
from hedgerow.experiments.saved_run import SavedRun
from hedgerow.server_app.in_process import run_in_process

HONEST = digit_shares(5)
SITES = HONEST | {"site5": [*HONEST["site0"], "allow-attacks=sign-flip,scale"]}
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
        for defense, seed in (("lpe-tsr", 0), ("lpe-tsr", 1), ("lpe-tsr", 2), ("fedavg", 0)):
            keys = ATTACKED | {"defense.name": defense, "seed": seed}
            keys |= {"rounds": 50} if defense == "fedavg" else {}
            summaries = beside_simulation(bed, keys, folder / f"{defense}-{seed}")
            scores = [
                f"{100 * s['accuracy']:.1f} ({s['tpr']:.3f} / {s['fpr']:.3f})" for s in summaries
            ]
            rows.append([defense, seed, *scores])
    print_table(["Defence", "Seed", "Simulated", "Real"], rows)


def speed(folder: Path) -> None:
    rows = []

    def record(route: str, out: Path, skipped_lines: int = 0) -> None:
        lines = list(SavedRun(out).lines())
        done = lines[skipped_lines - 1]["round"] if skipped_lines else 0
        rounds, seconds = (
            lines[-1]["round"] - done,
            sum(n["seconds"] for n in lines[skipped_lines:]),
        )
        rows.append([route, rounds, f"{seconds:.1f}", f"{rounds / seconds:.3g}"])

    (direct := folder / "direct").mkdir()
    with testbed(direct, HONEST) as bed:
        bed.start()
        bed.run(UNDISTURBED | {"rounds": 3000, "out": str(direct / "run")})
        record("Peer to peer", direct / "run")
        # No relay can be faster than this, in which the messages do not even carry a model.
        stepwise = {"rounds": 6, "report-every": 1, "peers.leg": 1e-6, "out": str(direct / "floor")}
        bed.run(UNDISTURBED | stepwise)
        record("One Flower message a round, to warm sites", direct / "floor", skipped_lines=1)

    (relay := folder / "relay").mkdir()
    with testbed(relay, HONEST) as bed:
        start_stock_flower(bed)
        write_app(relay / "app")
        keys = UNDISTURBED | {"rounds": 4, "report-every": 4, "hosts": len(HONEST)}
        bed.hosts["server"].call(*flwr_run(keys | {"out": str(relay / "run")}, app=relay / "app"))
        # Its first exchange only fetches the first models, so it counts as a round of its own.
        seconds = SavedRun(relay / "run").summary()["seconds"]
        rows.append(["Relayed by stock Flower", 5, f"{seconds:.1f}", f"{5 / seconds:.3g}"])
    print_table(["Route", "Rounds", "Seconds", "Rounds a second"], rows)


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    with TemporaryDirectory() as scratch:
        parts[parser.parse_args().part](Path(scratch))
