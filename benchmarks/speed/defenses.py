"""Every defence and step through its strategy's `aggregate_train`, less the clients' own time.

The limit is what the machine needs for the passes over memory, products, sorts and random draws
of the screen and the rule. Memory is the resident peak over several rounds, with the replies and
any history, in copies of one round's updates. SpecShield has a part of its own.
"""

import gc
import logging
from collections.abc import Callable
from dataclasses import astuple
from functools import partial

import flwr.serverapp.strategy as flower

from benchmarks.cells import print_table
from benchmarks.measure import MEGABYTE, extra_megabytes, milliseconds
from benchmarks.speed import limits
from benchmarks.speed.bench import Bench, seconds_of
from benchmarks.speed.clients import Clients, dense
from benchmarks.speed.limits import Work
from hedgerow.defenses import DEFENSES
from hedgerow.defenses.steps import STEPS
from hedgerow.strategies import Defended, Screened
from hedgerow.strategies.exchange import handed_over

# Clients, the model's shape, and rounds.
SIZES = ((50, (30, 1001), 9), (50, (1000, 1000), 3), (500, (300, 333), 2))
SCREEN_PASSES = 2  # it reads each reply, and writes its update
LEAST = {
    "fedavg": Work(1),
    "oracle": Work(1),
    "median": Work(1, sorts=1),
    "trimmed-mean": Work(1, sorts=1),
    "krum": Work(1, products=0.5),
    "multi-krum": Work(2, products=0.5),
    "bulyan": Work(1.6, products=0.5, sorts=0.6),
    "fltrust": Work(2),
    "dnc": Work(1),
    "freqfed": Work(3, products=1 / 8),  # and a DCT of each update
    "feddmc": Work(2, products=1),
    "recess": Work(10, draws=1),
    "flame": Work(2, products=1),
    "geometric-median": Work(2, products=1),
    "centered-clipping": Work(2),
    "caf": Work(2, products=1),
    "foolsgold": Work(6, products=1),
    "signguard": Work(3),
    "clip": Work(3),
    "arc": Work(2.6),
    "nnm": Work(4, products=1.5),
    "bucketing": Work(2),
    "Screened(FedAvg())": Work(1),
}

Maker = Callable[[Clients], flower.Strategy]


def defended(name: str, grid: Clients, **options: object) -> Defended:
    strategy = Defended(
        name,
        secret=b"benchmark",
        train_trusted=grid.train,
        **options,
    )
    strategy.revealed = [0]
    return strategy


def makers() -> dict[str, Maker]:
    """A step is followed by the mean."""
    central = [name for name, rule in DEFENSES.items() if "central" in rule.modes]
    return {
        **{name: partial(defended, name) for name in central if "specshield" not in name},
        **{step: partial(defended, "fedavg", steps=[step]) for step in STEPS},
        "Screened(FedAvg())": lambda _: Screened(flower.FedAvg()),
        "Flower's FedAvg": lambda _: flower.FedAvg(),
    }


def play(make: Maker, grid: Clients, rounds: int) -> tuple[list[float], float]:
    """Return the seconds of each round but the first, and the peak in copies of the updates."""
    strategy, times = make(grid), []

    def run() -> None:
        for number in range(1, rounds + 1):
            replies, grid.seconds = grid.send_and_receive(grid.requests(strategy, number)), 0.0
            seconds = seconds_of(partial(strategy.aggregate_train, number, handed_over(replies)))
            times.append(seconds - grid.seconds)

    megabytes = extra_megabytes(run)
    return times[1:], megabytes * MEGABYTE / grid.pulls.nbytes


def limit(name: str, grid: Clients) -> str:
    if name not in LEAST:  # such as Flower's
        return "-"
    passes, *rest = astuple(LEAST[name])
    return f"{1000 * Work(SCREEN_PASSES + passes, *rest).seconds(*grid.pulls.shape):.1f}"


def measure(bench: Bench) -> None:
    gc.freeze()  # keeps the many collections short
    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    columns = {"ms (limit), copies": list(makers())}
    for clients, shape, rounds in SIZES:
        grid, cells = Clients(clients, dense(shape)), []
        for name, make in makers().items():
            times, copies = play(make, grid, rounds)
            # At the small size, imports and blocks of fixed size would be most of the memory.
            memory = f", {copies:.1f}" * (grid.pulls.nbytes > 100 * MEGABYTE)
            cells.append(f"{milliseconds(times)} ({limit(name, grid)}){memory}")
        columns[f"{clients} x {grid.layout.size:,}"] = cells
    print(limits.describe(*grid.pulls.shape))
    print_table(list(columns), zip(*columns.values(), strict=True))
