"""One `aggregate_train` of 50 replies, with decoding and screening, beside Flower's own.

Flower's Bulyan calls the garbage collector for every reply, which takes seconds once torch is
imported. The imports are frozen out of the collector's sight, so that it is at its fastest.
"""

import gc
import logging
import time
from functools import partial
from statistics import median

import flwr.serverapp.strategy as flower
import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp.strategy.multikrum import select_multikrum
from torch import nn

from benchmarks.cells import print_table
from benchmarks.measure import milliseconds, settle
from benchmarks.speed.bench import Bench, in_turns
from benchmarks.speed.clients import Clients, dense, reply
from hedgerow import strategies as ours
from hedgerow.layout import Arrays
from hedgerow.records import from_record, to_record

CLIENTS, ATTACKERS, TURNS, SECONDS = 50, 10, 3, 0.3
DROP_INS = {
    "FedMedian": {},
    "FedTrimmedAvg": {},
    "Krum": {"num_malicious_nodes": ATTACKERS},
    "MultiKrum": {"num_malicious_nodes": ATTACKERS, "num_nodes_to_select": CLIENTS - ATTACKERS},
    "Bulyan": {"num_malicious_nodes": ATTACKERS},
}


def models() -> list[Arrays]:
    layers = (
        layer for _ in range(20) for layer in (nn.Conv2d(40, 40, 3, bias=False), nn.BatchNorm2d(40))
    )
    return [
        dense((10, 784), (10,)),
        dense((64, 784), (64,), (10, 64), (10,)),
        dense((1000, 1000)),
        {name: tensor.numpy() for name, tensor in nn.Sequential(*layers).state_dict().items()},
    ]


def aggregate(
    strategy: flower.Strategy, grid: Clients, trained: list[ArrayRecord]
) -> tuple[float, np.ndarray]:
    """Return the seconds and the new weights. Records are copied, since Flower empties some."""
    asked = sorted(grid.requests(strategy), key=lambda message: message.metadata.dst_node_id)
    replies = [reply(m, record.copy()) for m, record in zip(asked, trained, strict=True)]
    settle()
    began = time.perf_counter()
    arrays, _ = strategy.aggregate_train(1, replies)
    seconds = time.perf_counter() - began
    return seconds, grid.layout.flatten(from_record(arrays))


def cell(name: str, grid: Clients, trained: list[ArrayRecord]) -> str:
    options = DROP_INS[name]
    contenders = {
        module: partial(aggregate, getattr(module, name)(**options), grid, trained)
        for module in (ours, flower)
    }
    mine, theirs = in_turns(contenders, TURNS, SECONDS).values()
    weights = mine[0][1]
    if name == "Bulyan":  # ours scores afresh after each choice, unless it is given Flower's rule
        _, weights = aggregate(
            ours.Bulyan(**options, selection_rule=select_multikrum), grid, trained
        )
    # Rounding can decide between two values that are equally near a coordinate's median.
    if np.isclose(weights, theirs[0][1], rtol=1e-4, atol=1e-5).mean() < 1 - 1e-3 * (
        name == "Bulyan"
    ):
        raise AssertionError(f"{name} disagrees with Flower's")
    mine, theirs = ([seconds for seconds, _ in turns] for turns in (mine, theirs))
    return f"{milliseconds(mine)} / {milliseconds(theirs)} ({median(theirs) / median(mine):.1f}x)"


def measure(bench: Bench) -> None:
    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    columns = {"ms, ours / Flower's": list(DROP_INS)}
    for model in models():
        grid = Clients(CLIENTS, model)
        trained = [grid.train(to_record(model), client) for client in grid.get_node_ids()]
        gc.freeze()
        title = f"{grid.layout.size:,} weights" + f", {len(model)} arrays" * (len(model) > 1)
        columns[title] = [cell(name, grid, trained) for name in DROP_INS]
    print_table(list(columns), zip(*columns.values(), strict=True))
