"""Every attack's own arithmetic, against a server and on a graph's edges, beside its peers'."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import byzfl
import numpy as np
import torch
from byzpy import attacks as byzpy

from benchmarks.cells import print_table
from benchmarks.measure import extra_megabytes, milliseconds
from benchmarks.speed.bench import Bench, in_turns, seconds_of
from hedgerow.attacks import ATTACKS, Attack, View
from hedgerow.attacks.lie import hiding_z
from hedgerow.defenses import DEFENSES, Context, Inbox, Outcome
from hedgerow.experiments.keys import resolve
from hedgerow.gossip.adversary import Adversary
from hedgerow.gossip.nodes import Nodes
from hedgerow.layout import Layout

HONEST, ATTACKERS = 40, 10
SIZES = {10_000: 9, 1_000_000: 3}  # weights, and turns
TARGETS = {"fang": ["krum"], "agr-tailored": ["median", "trimmed-mean"]}
# These send what they trained, at most times a number, as `scale` does.
AS_SCALE = {"none", "label-flip", "label-merge", "badnets", "ftrojan"}
GRAPHS = {
    "20 nodes, 4,810 weights": {},
    "200 nodes, 4,810 weights": {
        "clients": 200,
        "data.partition": "iid",
        "topology.name": "k-regular",
        "topology.degree": 10,
    },
}

Work = Callable[[], Any]


def a_view(size: int) -> View:
    generator = torch.Generator().manual_seed(0)
    model, *rows = torch.randn(1 + ATTACKERS + HONEST, size, generator=generator).mul_(0.01)
    own = torch.stack(rows[:ATTACKERS])
    return View(
        model.repeat(ATTACKERS, 1),
        own,
        torch.stack(rows[ATTACKERS:]),
        ATTACKERS,
        [torch.Generator().manual_seed(seed) for seed in range(ATTACKERS)],
        round=2,
        layout=Layout.of({"weight": np.zeros((100, size // 100), np.float32)}),
        surrogate=lambda: model,
        train=lambda models, poisoned: own,
    )


def ours(attack: Attack, view: View) -> Work:
    """A second round, so that an attack which remembers has something to work on."""
    memory = attack.observe(replace(view, round=1))

    def rehearse(updates: torch.Tensor) -> Outcome:
        context = Context(2, view.sent[0], view.layout, b"")
        return DEFENSES["fedavg"]()(Inbox.at_server(updates), context)

    def work() -> Any:
        seen = replace(view, memory=memory)  # a new view has computed nothing yet
        if attack.rehearses:
            return attack.plan(seen, rehearse, 1.0).updates
        return attack.forge(replace(seen, memory=attack.observe(seen)))

    return work


def peers(name: str, view: View) -> dict[str, Work]:
    """ByzFL's are defined as ours are. ByzPy's `lie` takes another z and another variance."""
    rows = list(view.honest)

    def both(attack: Callable[[Any], Any], times: int = 1) -> dict[str, Work]:
        forms = {"ByzFL, torch": view.honest, "ByzFL, NumPy": view.honest.numpy()}
        return {
            label: lambda form=form: [attack(form) for _ in range(times)][-1]
            for label, form in forms.items()
        }

    if name == "lie":
        theirs = byzfl.ALittleIsEnough(-hiding_z(view.clients, ATTACKERS))
        little = partial(byzpy.LittleAttack(ATTACKERS).apply, honest_grads=rows)
        return both(theirs) | {"ByzPy": little}
    if name == "ipm":
        empire = partial(byzpy.EmpireAttack(-2.0).apply, honest_grads=rows)
        return both(byzfl.InnerProductManipulation(2.0)) | {"ByzPy": empire}
    if name == "gaussian":  # fresh noise for each attacker, as ours
        return both(byzfl.Gaussian(), ATTACKERS)
    if name == "sign-flip":
        return {"ByzPy": partial(byzpy.SignFlipAttack(-4.0).apply, base_grad=view.own)}
    return {}


def timings(contenders: dict[str, Work], turns: int) -> dict[str, list[float]]:
    return in_turns({label: partial(seconds_of, work) for label, work in contenders.items()}, turns)


def central() -> None:
    attacks = {
        name + (f", {options['target']}" if options else ""): kind(**options)
        for name, kind in ATTACKS.items()
        if "central" in kind.modes() and name not in AS_SCALE
        for options in ({}, *({"target": target} for target in TARGETS.get(name, [])))
    }
    rows = {label: [f"`{label}`"] for label in attacks}
    for size, turns in SIZES.items():
        view = a_view(size)
        for label, attack in attacks.items():
            work, rivals = ours(attack, view), peers(label, view)
            for peer, theirs in rivals.items():
                if label != "gaussian" and (label, peer) != ("lie", "ByzPy"):
                    torch.testing.assert_close(work(), torch.as_tensor(theirs()))
            times = timings({"ours": work, **rivals}, turns)
            mine, lead = times.pop("ours"), ""
            if times:
                fastest = min(times, key=lambda peer: median(times[peer]))
                lead = f" ({median(times[fastest]) / median(mine):.1f}x {fastest})"
            rows[label].append(milliseconds(mine) + lead)
            if size == max(SIZES):
                rows[label].append(f"{extra_megabytes(work):.0f}")
        seconds = timings({"pass": view.honest.sum}, turns)["pass"]
        rows.setdefault("pass", ["one pass over the honest updates"]).append(milliseconds(seconds))
    rows["pass"].append("0")
    sizes = [f"{size:,} weights" for size in SIZES]
    print_table(["ms, 40 honest and 10 attackers", *sizes, "extra MB"], rows.values())


def on_edges() -> None:
    names = [name for name, kind in ATTACKS.items() if "gossip" in kind.modes() and name != "none"]
    columns = []
    for keys in GRAPHS.values():
        configs = {name: resolve({"mode": "gossip", "attack.name": name} | keys) for name in names}
        protocol = configs[names[0]].protocol()
        nodes = Nodes(protocol, protocol.network.honest)
        nodes.step(1)
        contenders: dict[str, Work] = {
            f"`{name}`": partial(
                Adversary(config.attack, protocol.network, protocol.task, 0, nodes).forge,
                1,
                nodes.outgoing(),
            )
            for name, config in configs.items()
        }
        columns.append(timings(contenders, 3))
    print_table(
        ["ms a round, a fifth attack", *GRAPHS],
        ([label, *(milliseconds(times[label]) for times in columns)] for label in columns[0]),
    )


def measure(bench: Bench) -> None:
    central()
    on_edges()
