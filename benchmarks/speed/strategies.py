"""Time and peak memory of every strategy at 50 clients, beside Flower's own."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import flwr.serverapp.strategy as flower
import numpy as np
import psutil
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

from benchmarks.cells import print_table
from benchmarks.measure import MEGABYTE
from hedgerow import strategies as ours
from hedgerow.defenses import DEFENSES
from hedgerow.defenses.steps import STEPS
from hedgerow.grid import SynchronousGrid
from hedgerow.records import from_record, to_record

CLIENTS, ATTACKERS, SIZES = 50, 10, (10_000, 1_000_000)
DROP_INS = {
    "Krum": {"num_malicious_nodes": ATTACKERS},
    "MultiKrum": {"num_malicious_nodes": ATTACKERS, "num_nodes_to_select": CLIENTS - ATTACKERS},
    "Bulyan": {"num_malicious_nodes": ATTACKERS},
    "FedMedian": {},
    "FedTrimmedAvg": {},
}


class Clients(SynchronousGrid):
    """Each moves a tenth of the way to a goal of its own. The time that they take is noted."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.goals = np.random.default_rng(0).standard_normal((CLIENTS, size), np.float32) + 1
        self.start = {"w": self.goals[0].reshape(100, -1) / 10}
        self.seconds = 0.0

    def get_node_ids(self) -> range:
        return range(CLIENTS)

    def train(self, record: ArrayRecord, client: int = 0) -> ArrayRecord:
        model = from_record(record)["w"]
        return to_record({"w": 0.9 * model + 0.1 * self.goals[client].reshape(model.shape)})

    def exchange(self, messages: list[Message], timeout: float | None) -> list[Message]:
        began, replies = time.perf_counter(), []
        for message in messages:
            arrays = self.train(message.content["arrays"], message.metadata.dst_node_id)
            content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 10})})
            replies.append(Message(content, reply_to=message))
        self.seconds += time.perf_counter() - began
        return replies


def cost(work: Callable[[], object]) -> tuple[float, float]:
    """Return seconds, and the most megabytes held beyond those at the start."""
    process, done = psutil.Process(), threading.Event()
    held = [process.memory_info().rss]

    def sample() -> None:
        while not done.wait(0.005):
            held.append(process.memory_info().rss)

    watcher = threading.Thread(target=sample)
    watcher.start()
    began = time.perf_counter()
    work()
    seconds = time.perf_counter() - began
    done.set()
    watcher.join()
    return seconds, (max(held) - held[0]) / MEGABYTE


def best(trials: Iterator[tuple[float, float]]) -> tuple[float, float]:
    """The least time and the most memory of as many trials as fit in a second, from two to nine."""
    costs = [next(trials), next(trials)]
    while len(costs) < 9 and sum(seconds for seconds, _ in costs) < 1:
        costs.append(next(trials))
    return min(seconds for seconds, _ in costs), max(megabytes for _, megabytes in costs)


def aggregations(
    make: Callable[[], flower.Strategy], grid: Clients, fresh: bool = True
) -> Iterator[tuple[float, float]]:
    """Time `aggregate_train`, less the clients' time, in first rounds or in later ones."""
    strategy = make()
    for number in range(1, 99):
        strategy = make() if fresh else strategy
        asked = strategy.configure_train(number, to_record(grid.start), ConfigRecord(), grid)
        replies, grid.seconds = grid.send_and_receive(asked), 0.0
        seconds, megabytes = cost(partial(strategy.aggregate_train, number, replies))
        if fresh or number > 1:
            yield seconds - grid.seconds, megabytes


def strategy_table(grids: list[Clients]) -> None:
    def defended(name: str, grid: Clients, **options: Any) -> ours.Defended:
        scores = np.random.default_rng(0).random
        return ours.Defended(
            name,
            train_trusted=grid.train,
            evaluate_trusted=lambda _: (scores(), scores()),
            **options,
        )

    def row(name: str, make: Callable[[Clients], flower.Strategy], fresh: bool = True) -> list[str]:
        costs = [best(aggregations(partial(make, grid), grid, fresh)) for grid in grids]
        return [name, *(f"{1000 * seconds:.0f} / {megabytes:.0f}" for seconds, megabytes in costs)]

    rows = [
        row("`specshield`, no probe due", lambda _: ours.SpecShield(audit_every=10**9), fresh=False)
    ]
    rows += [row(f"`{name}`", partial(defended, name)) for name in DEFENSES if name != "oracle"]
    rows += [
        row(f"`{step}` + `median`", partial(defended, "median", steps=[step])) for step in STEPS
    ]
    rows.append(row("`Screened(FedAvg())`", lambda _: ours.Screened(flower.FedAvg())))
    rows.append(row("Flower's `FedAvg`", lambda _: flower.FedAvg()))
    print_table(["ms / extra MB", *(f"{size:,} weights" for size in SIZES)], rows)


def flower_table(grids: list[Clients]) -> None:
    rows = []
    for name, arguments in DROP_INS.items():
        rows.append([name])
        for grid in grids:
            mine, theirs = (
                best(aggregations(partial(getattr(m, name), **arguments), grid))
                for m in (ours, flower)
            )
            rows[-1].append(
                f"{1000 * mine[0]:.1f} / {1000 * theirs[0]:.1f} ({theirs[0] / mine[0]:.1f}x)"
            )
    print_table(["ms, ours / Flower's", *(f"{size:,} weights" for size in SIZES)], rows)


def main() -> None:
    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    grids = [Clients(size) for size in SIZES]
    flower_table(grids)
    strategy_table(grids)


if __name__ == "__main__":
    main()
