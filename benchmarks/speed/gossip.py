"""Every gossip rule, 110 nodes beside two per-node designs, and the growth to a thousand nodes."""

import json
import shutil
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.cells import Cell, print_table
from benchmarks.flower import private_flower
from benchmarks.measure import MEGABYTE, extra_megabytes, milliseconds
from benchmarks.speed import per_node
from benchmarks.speed.bench import Bench, in_turns, seconds_of
from benchmarks.speed.limits import Work
from benchmarks.speed.runs import Commands
from hedgerow.defenses import DEFENSES
from hedgerow.experiments.keys import resolve
from hedgerow.experiments.saved_run import SavedRun
from hedgerow.gossip.adversary import Adversary
from hedgerow.gossip.links import WholeGraphLink, play
from hedgerow.gossip.nodes import Nodes
from hedgerow.server_app.in_process import run_in_process

_PER_NODE_APP = """
[project]
name = "per-node"
version = "1.0.0"
dependencies = []

[tool.flwr.app]
publisher = "hedgerow"
components = { serverapp = "per_node:server", clientapp = "per_node:client" }
config = { keys = "", out = "", rounds = 0 }
"""
_SPAN = 25
_AGREEMENT = 0.005  # in accuracy: a tie between two scores may fall either way
_SPARSE = {"mode": "gossip", "data.partition": "iid", "topology.name": "k-regular"}
_SPARSE |= {"topology.degree": 8, "data.max-test": 500, "device": "cpu"}
# `lpe-tsr` multiplies each model that a node hears by 32 examples and by 16 probes.
_COLUMNS = 48


def _spambase(bench: Bench) -> Cell:
    keys = {"preset": "db-robust-spambase", "attack.name": "none", "clients": 110, "device": "cpu"}
    return keys | bench.data("spambase")


def _rounds(keys: Cell) -> Callable[[], float]:
    """Each call plays the next round, with no message and no report, and returns its seconds."""
    config = resolve(keys | {"model.random-start": True})  # which BALANCE needs
    protocol, numbers = config.protocol(), count(1)
    nodes = Nodes(protocol, protocol.network.honest)
    link = WholeGraphLink(Adversary(config.attack, protocol.network, protocol.task, 0, nodes))
    return lambda: seconds_of(lambda: play(nodes, link, [next(numbers)]))


def every_rule(bench: Bench) -> None:
    settings = {
        "20 nodes, digits, MLP": {"mode": "gossip", "attack.name": "lie", "device": "cpu"},
        "110 nodes, Spambase, DRO": _spambase(bench),
        "200 nodes, MNIST, linear": _SPARSE
        | {"clients": 200, "model.name": "linear", "attack.name": "lie"}
        | bench.data("mnist"),
    }
    names = [name for name, rule in DEFENSES.items() if "gossip" in rule.modes]
    names.remove("oracle")  # the arithmetic of `fedavg`
    columns = [
        in_turns({name: _rounds(keys | {"defense.name": name}) for name in names}, 6, seconds=2)
        for keys in settings.values()
    ]
    rows = ([f"`{name}`", *(milliseconds(times[name][1:]) for times in columns)] for name in names)
    print_table(["ms a round", *settings], rows)


def beside_per_node(bench: Bench) -> None:
    keys = _spambase(bench) | {"defense.name": "lpe-tsr-paper"}
    run = keys | {"rounds": 8 * _SPAN, "report-every": _SPAN}
    with private_flower() as environment, TemporaryDirectory() as scratch:
        commands, app = Commands(environment, Path(scratch)), Path(scratch, "per-node")
        ours = {
            "`hedgerow run`": commands.hedgerow(run),
            "`flwr run`": commands.flwr(run),
            "`hedgerow run`, with `lpe-tsr`": commands.hedgerow(run | {"defense.name": "lpe-tsr"}),
        }
        app.mkdir()
        shutil.copy(per_node.__file__, app)
        (app / "pyproject.toml").write_text(_PER_NODE_APP)
        (app / "keys").write_text(json.dumps(keys))
        federation = {"num-supernodes": keys["clients"], "client-resources-num-cpus": 1}
        federation["init-args-num-cpus"] = bench.threads
        messages = commands.flwr({"keys": str(app / "keys"), "rounds": 5}, app, federation)
    times = {name: [seconds / _SPAN for seconds in timed.rounds] for name, timed in ours.items()}
    times["a torch loop over the nodes"], models = per_node.loop(keys, _SPAN)
    times["a Flower message for each node"] = messages.rounds

    theirs = float(resolve(keys).task().evaluate(models)[0].mean())
    for name in ("`hedgerow run`", "`flwr run`"):
        if abs((accuracy := ours[name].lines[0]["accuracy"]) - theirs) > _AGREEMENT:
            raise AssertionError(f"{name} reaches {accuracy}, and the loop {theirs}")
    base = median(times["`hedgerow run`"])
    print_table(
        ["110 nodes, `lpe-tsr-paper`", "ms a round", "times `hedgerow run`"],
        ([name, milliseconds(each), f"{median(each) / base:.1f}"] for name, each in times.items()),
    )


def _grown(keys: Cell, span: int) -> list[str]:
    config = resolve(keys)
    network, size = config.network(), config.task().layout.size
    edges = len(network.into(network.honest))
    with TemporaryDirectory() as out, redirect_stdout(None):
        run = {**keys, "rounds": 2 * span, "report-every": span, "out": out}
        megabytes = extra_megabytes(partial(run_in_process, run))
        seconds = list(SavedRun(out).lines())[-1]["seconds"] / span
    products = edges * Work(products=1).seconds(_COLUMNS, size) / _COLUMNS
    models = 4 * size * len(network.honest) / MEGABYTE
    return [
        f"{1e3 * seconds:,.0f}",
        f"{1e6 * seconds / edges:.0f}",
        f"{seconds / products:.1f}",
        f"{megabytes:,.0f} ({megabytes / models:.0f}x)",
    ]


def growth(bench: Bench) -> None:
    rows = []
    for model, nodes, degree, attack, span in (
        ("linear", 100, 8, "none", 10),
        ("linear", 1000, 8, "none", 4),
        ("linear", 1000, 16, "lie", 2),
        ("mlp", 100, 8, "lie", 2),
        ("mlp", 1000, 8, "lie", 2),
    ):
        keys = _SPARSE | bench.data("mnist") | {"model.name": model, "attack.name": attack}
        keys |= {"clients": nodes, "topology.degree": degree}
        rows.append(
            [f"{model}, {nodes:,} nodes of degree {degree}, `{attack}`", *_grown(keys, span)]
        )
    header = ["`lpe-tsr` on MNIST", "ms a round", "µs a model heard", "times its products"]
    print_table([*header, "extra MB (times the models)"], rows)


def measure(bench: Bench) -> None:
    every_rule(bench)
    beside_per_node(bench)
    growth(bench)
