"""Our bare rules beside other libraries', on 50 updates. ByzPy and krum join in if installed."""

import importlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import byzfl
import torch

from benchmarks.cells import print_table
from benchmarks.speed.strategies import ATTACKERS, CLIENTS, SIZES, best, cost
from hedgerow.defenses import DEFENSES, Context, Inbox
from hedgerow.defenses.steps import STEPS

Rule = Callable[[torch.Tensor], Any]
# The same few iterations for all.
OPTIONS = {"geometric-median": {"iterations": 3}, "centered-clipping": {"radius": 100.0}}


def ours(name: str, updates: torch.Tensor) -> Any:
    context = Context(1, torch.zeros_like(updates[0]), None, b"")
    return (DEFENSES | STEPS)[name](**OPTIONS.get(name, {}))(Inbox.at_server(updates), context)


def peers() -> dict[str, dict[str, Rule]]:
    theirs = {
        "median": byzfl.Median,
        "trimmed-mean": partial(byzfl.TrMean, ATTACKERS),
        "krum": partial(byzfl.Krum, ATTACKERS),
        "multi-krum": partial(byzfl.MultiKrum, ATTACKERS),
        "geometric-median": byzfl.GeometricMedian,
        "centered-clipping": byzfl.CenteredClipping,
    }
    rules: dict[str, dict[str, Rule]] = {
        name: {
            "ByzFL, torch": lambda u, make=make: make()(u),
            "ByzFL, NumPy": lambda u, make=make: make()(u.numpy()),
        }
        for name, make in theirs.items()
    }
    rules["nnm"] = {}  # ByzFL's needs 8 GB at this size
    with suppress(ImportError):
        for name, module, kind, options in (
            ("median", "median", "Median", {}),
            ("trimmed-mean", "trimmed_mean", "TrimmedMean", {"f": ATTACKERS}),
            ("multi-krum", "multikrum", "MultiKrum", {"n": CLIENTS, "f": ATTACKERS}),
        ):
            rule = getattr(importlib.import_module(f"krum.primitives.aggregators.{module}"), kind)
            rules[name]["krum"] = partial(rule.aggregate, **options)
    with suppress(ImportError):
        from byzpy.aggregators import coordinate_wise, geometric_wise
        from byzpy.pre_aggregators.nnm import NearestNeighborMixing

        for name, method in {
            "median": coordinate_wise.CoordinateWiseMedian().aggregate,
            "krum": geometric_wise.Krum(ATTACKERS).aggregate,
            "multi-krum": geometric_wise.MultiKrum(ATTACKERS, CLIENTS - ATTACKERS).aggregate,
            "nnm": NearestNeighborMixing(ATTACKERS).pre_aggregate,
        }.items():
            rules[name]["ByzPy"] = lambda u, method=method: method(list(u))
    return rules


def main() -> None:
    rows = []
    for name, rivals in peers().items():
        for size in SIZES if rivals else ():
            updates = torch.randn(CLIENTS, size, generator=torch.Generator().manual_seed(0))
            times = {
                label: 1000 * best(cost(partial(rule, updates)) for _ in count())[0]
                for label, rule in {"ours": partial(ours, name), **rivals}.items()
            }
            mine, fastest = times.pop("ours"), min(times, key=times.__getitem__)
            rows.append(
                [
                    name,
                    f"{size:,}",
                    f"{mine:.1f}",
                    f"{times[fastest]:.1f} ({fastest})",
                    f"{times[fastest] / mine:.1f}x",
                ]
            )
    print_table(["rule", "weights", "ours, ms", "fastest peer, ms", "lead"], rows)


if __name__ == "__main__":
    main()
