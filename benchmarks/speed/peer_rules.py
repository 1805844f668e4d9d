"""Each of our rules and steps that another library has too, in every form that it has there."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import byzfl
import numpy as np
import torch
from byzpy.aggregators import coordinate_wise, geometric_wise, norm_wise
from byzpy.pre_aggregators import arc, bucketing, clipping, nnm
from flwr.app import MetricRecord, RecordDict
from flwr.server.strategy import aggregate as legacy
from flwr.serverapp.strategy.bulyan import aggregate_n_closest_weights
from flwr.serverapp.strategy.multikrum import select_multikrum
from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords

from benchmarks.speed.limits import Work
from hedgerow.defenses import DEFENSES, Context, Inbox
from hedgerow.defenses.steps import STEPS
from hedgerow.records import from_record, to_record

Call = Callable[[], Any]


class Updates:
    """One round, ready in the form that each library likes best. A fifth of it is hostile."""

    def __init__(self, clients: int, size: int) -> None:
        generator = torch.Generator().manual_seed(size)
        self.n, self.f = clients, clients // 5
        self.array = np.empty((clients, size), np.float32)
        self.tensor = torch.from_numpy(self.array).normal_(generator=generator)
        self.tensor *= 1 + torch.rand(clients, 1, generator=generator)
        self.tensor += torch.randn(size, generator=generator)
        self.tensor[: self.f] *= -3
        self.radius = float(self.tensor.norm(dim=1).median())
        self.rows = list(self.tensor)
        self.results = [([row], 1) for row in self.array]
        self.context = Context(1, torch.zeros(size), None, b"")

    @cached_property
    def records(self) -> list[RecordDict]:
        weight = MetricRecord({"n": 1})
        return [RecordDict({"arrays": to_record({"w": row}), "m": weight}) for row in self.array]

    def collude(self) -> None:
        self.array[: self.f] = self.array[0]
        vars(self).pop("records", None)


@dataclass(frozen=True)
class Case:
    ours: Call
    least: Work
    same: dict[str, Call] = field(default_factory=dict)
    """The peers whose definition is ours."""
    other: dict[str, Call] = field(default_factory=dict)
    """Those that do the same job by another definition, and so cannot be checked."""
    overwrites: bool = False
    """Whether we, or a peer, write over the input."""


def cases(u: Updates) -> Iterator[tuple[str, Case]]:
    n, f = u.n, u.f

    def ours(name: str, **options: Any) -> Call:
        if name in STEPS:  # as at a server, which lets a step write over the round's updates
            step = STEPS[name](**options)
            return lambda: step(Inbox.at_server(u.tensor, disposable=True), u.context)[0].updates
        rule = DEFENSES[name](**options)
        return lambda: rule(Inbox.at_server(u.tensor), u.context).aggregate[0]

    def by_fl(kind: type, *options: Any, **named: Any) -> dict[str, Call]:
        return {
            "ByzFL, NumPy": lambda: kind(*options, **named)(u.array),
            "ByzFL, torch": lambda: kind(*options, **named)(u.tensor),
        }

    def by_py(rule: Any) -> dict[str, Call]:
        return {"ByzPy": partial(getattr(rule, "aggregate", None) or rule.pre_aggregate, u.rows)}

    def krum(module: str, kind: str, **options: Any) -> dict[str, Call]:
        rule = getattr(importlib.import_module(f"krum.primitives.aggregators.{module}"), kind)
        return {"krum": partial(rule.aggregate, u.tensor, **options)}

    def old_flower(rule: Callable, *options: Any, **named: Any) -> dict[str, Call]:
        return {"Flower, legacy": lambda: rule(list(u.results), *options, **named)[0]}

    def flower_krum(keep: int) -> dict[str, Call]:
        def call(records: list[RecordDict] = u.records) -> Any:
            return from_record(aggregate_arrayrecords(select_multikrum(records, f, keep), "n"))["w"]

        return {"Flower": call} | old_flower(legacy.aggregate_krum, f, keep)

    def flower_bulyan() -> Any:
        chosen = [
            [*from_record(r["arrays"]).values()] for r in select_multikrum(u.records, f, n - 2 * f)
        ]
        median = np.median([model[0] for model in chosen], axis=0)
        return aggregate_n_closest_weights([median], chosen, n - 4 * f)[0]

    def krum_case() -> Case:
        # ByzFL and ByzPy sum one neighbour more than the definition, hence f + 1.
        peers = by_fl(byzfl.Krum, f + 1) | by_py(geometric_wise.Krum(f + 1))
        peers |= krum("krum", "Krum", n=n, f=f) | flower_krum(1)
        return Case(ours("krum"), Work(1, products=0.5), peers)

    yield (
        "mean",
        Case(
            ours("fedavg"),
            Work(1),
            by_fl(byzfl.Average) | krum("average", "Average") | old_flower(legacy.aggregate),
        ),
    )
    yield (
        "median",
        Case(
            ours("median"),
            Work(1, sorts=1),
            by_fl(byzfl.Median) | krum("median", "Median") | old_flower(legacy.aggregate_median),
            by_py(coordinate_wise.CoordinateWiseMedian()),  # the lower of the middle pair
        ),
    )
    yield (
        "trimmed mean",
        Case(
            ours("trimmed-mean"),
            Work(1, sorts=1),
            by_fl(byzfl.TrMean, f)
            | by_py(coordinate_wise.CoordinateWiseTrimmedMean(f))
            | krum("trimmed_mean", "TrimmedMean", f=f)
            | old_flower(legacy.aggregate_trimmed_avg, 0.2),
        ),
    )
    yield "Krum", krum_case()
    yield (
        "Multi-Krum",
        Case(
            ours("multi-krum"),
            Work(2, products=0.5),
            krum("multikrum", "MultiKrum", n=n, f=f, m=n - f) | flower_krum(n - f),
            by_fl(byzfl.MultiKrum, f) | by_py(geometric_wise.MultiKrum(f, n - f)),
        ),
    )
    yield (
        "Bulyan",
        Case(
            ours("bulyan"),
            Work(1.6, products=0.5, sorts=0.6),
            old_flower(legacy.aggregate_bulyan, f, legacy.aggregate_krum, to_keep=0),
            # Flower's scores only once, and krum's chooses means.
            {"Flower": flower_bulyan} | krum("bulyan", "Bulyan", n=n, f=f),
        ),
    )

    def weiszfeld(steps: int) -> dict[str, Call]:
        return (
            by_fl(byzfl.GeometricMedian, T=steps)
            | by_py(geometric_wise.GeometricMedian(max_iter=steps, init="mean"))
            | krum("geometric_median", "GeometricMedian", n=n, f=f, max_iter=steps)
        )

    # Ours runs until it converges in both.
    yield (
        "geometric median, peers' 3 steps",
        Case(ours("geometric-median"), Work(2, products=1), other=weiszfeld(3)),
    )
    if u.array.size < 10**6:
        yield (
            "geometric median, converged",
            Case(ours("geometric-median"), Work(2, products=1), weiszfeld(12)),
        )
    yield (
        "centered clipping",
        Case(
            ours("centered-clipping", radius=u.radius),
            Work(2),
            by_fl(byzfl.CenteredClipping, tau=u.radius)
            | by_py(norm_wise.CenteredClipping(c_tau=u.radius, M=1, init="zero")),
        ),
    )
    # The peers guess the main direction by one step of power iteration, where ours is exact.
    yield (
        "CAF",
        Case(
            ours("caf"),
            Work(2, products=1),
            other=by_fl(byzfl.CAF, f) | by_py(norm_wise.CAF(f, power_iters=1)),
        ),
    )
    yield (
        "NNM",
        Case(
            ours("nnm"),
            Work(3, products=1.5),
            by_fl(byzfl.NNM, f) | by_py(nnm.NearestNeighborMixing(f)),
            overwrites=True,
        ),
    )
    yield (
        "ARC",
        Case(
            ours("arc"),
            Work(1 + 2 * 0.32),
            by_fl(byzfl.ARC, f) | by_py(arc.ARC(f)),
            overwrites=True,
        ),
    )
    yield (
        "clipping",
        Case(
            ours("clip", norm=u.radius),
            Work(2),
            by_fl(byzfl.Clipping, u.radius) | by_py(clipping.Clipping(u.radius)),
            overwrites=True,
        ),
    )
    _, buckets = STEPS["bucketing"]()(Inbox.at_server(u.tensor[:, :1]), u.context)
    yield (
        "bucketing",
        Case(
            ours("bucketing"),
            Work(1.5),
            by_py(bucketing.Bucketing(2, perm=buckets.argsort().tolist())),
            by_fl(byzfl.Bucketing, 2),  # draws its own buckets
            overwrites=True,
        ),
    )
    u.collude()  # after which distances need float64
    yield "Krum, identical attackers", replace(krum_case(), least=Work(1, products=1))
