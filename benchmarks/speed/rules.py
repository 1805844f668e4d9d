"""Each bare rule and step beside the fastest of Flower, ByzFL, krum and ByzPy for it.

Every peer runs at the smallest size, and goes on to the next unless it is far behind the fastest.
Memory is the resident peak beyond the input and any new output. The limit is what the machine
needs for the rule's passes over memory, products and sorts.
"""

import gc
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from benchmarks.cells import print_table
from benchmarks.measure import MEGABYTE, extra_megabytes, milliseconds, settle
from benchmarks.speed import limits
from benchmarks.speed.bench import Bench, in_turns, seconds_of
from benchmarks.speed.peer_rules import Call, Case, Updates, cases

# Clients, weights, and how many times the fastest peer's time still earns a place at the next size.
SIZES = ((50, 10_000, 10), (37, 150_001, 3), (50, 1_000_000, 1))
TURNS, SLOW_SECONDS, BURST_SECONDS = 3, 1.0, 0.02
OURS = "ours"


def turn(call: Call, reset: Callable[[], None]) -> float:
    """Quick calls are repeated, so that none pays for the caches of the one before."""
    times: list[float] = []
    settle()
    while sum(times) < BURST_SECONDS and len(times) < 9:
        reset()
        times.append(seconds_of(call))
    return median(times)


def examine(call: Call, updates: Updates) -> tuple[np.ndarray, float, float]:
    """Return a call's result, its seconds and its working megabytes."""
    found: list[Any] = []
    megabytes = extra_megabytes(lambda: found.append(seconds_of(lambda: found.append(call()))))
    result, seconds = found
    parts = [np.asarray(part) for part in (result if isinstance(result, list) else [result])]
    new = sum(part.nbytes for part in parts if not np.may_share_memory(part, updates.array))
    # A sample of the columns is compared, to keep a step's output small.
    sample = np.squeeze([part[..., :: 1 + part.shape[-1] // 20_000] for part in parts])
    return sample, seconds, max(megabytes - new / MEGABYTE, 0)


def contest(name: str, case: Case, updates: Updates, out: set[str], slack: float) -> list[str]:
    """Return a row of the table, and add the peers that fall far behind to `out`."""
    original = updates.array.copy() if case.overwrites else None

    def reset() -> None:
        if original is not None:
            np.copyto(updates.array, original)

    calls = {OURS: case.ours} | {k: v for k, v in (case.same | case.other).items() if k not in out}
    results, first, memory = {}, {}, {}
    for label, call in calls.items():
        if updates.array.size < 10**6:  # pay for imports and thread pools before measuring
            reset(), call()
        reset()
        results[label], first[label], memory[label] = examine(call, updates)
        if label in case.same and not np.allclose(results[label], results[OURS], 1e-3, 1e-3):
            raise AssertionError(f"{name}: {label} disagrees with ours")

    best = min(seconds for label, seconds in first.items() if label != OURS)
    repeated = [k for k in calls if k == OURS or first[k] <= min(1.5 * best, SLOW_SECONDS)]
    times = {label: [seconds] for label, seconds in first.items()}
    times |= in_turns({label: partial(turn, calls[label], reset) for label in repeated}, TURNS)
    reset()
    mine = times.pop(OURS)
    fastest = min(times, key=lambda label: median(times[label]))
    out.update(label for label in times if median(times[label]) > slack * median(times[fastest]))
    return [
        name,
        milliseconds(mine),
        f"{milliseconds(times[fastest])} ({fastest})",
        f"{median(times[fastest]) / median(mine):.1f}x",
        f"{1000 * case.least.seconds(*updates.array.shape):.1f}",
        f"{memory[OURS]:.0f} / {memory[fastest]:.0f}",
    ]


def measure(bench: Bench) -> None:
    out: dict[str, set[str]] = {}
    tables = []
    gc.freeze()  # keeps the many collections short
    for clients, size, slack in SIZES:
        updates = Updates(clients, size)
        tables.append(
            {
                name: contest(name, case, updates, out.setdefault(name, set()), slack)
                for name, case in cases(updates)
            }
        )
    *smaller, largest = tables
    print(f"{clients} clients x {size:,} weights. {limits.describe(clients, size)}")
    header = ["rule", "ours, ms", "fastest peer, ms", "lead", "limit, ms", "MB, ours / peer's"]
    print_table(header, largest.values())
    print_table(
        ["ours, ms (lead)", *(f"{clients} x {size:,}" for clients, size, _ in SIZES[:-1])],
        [
            [name, *(f"{t[name][1]} ({t[name][3]})" if name in t else "" for t in smaller)]
            for name in smaller[0]
        ],
    )
