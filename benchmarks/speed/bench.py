"""What the parts of the benchmark share: their setting, and a fair way to take turns."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TypeVar

from benchmarks.cells import Cell

Label = TypeVar("Label")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Bench:
    threads: int
    """What every contender may use. The environment already says so."""
    copies: Mapping[str, str]

    def run(self, part: str) -> None:
        import_module(f"benchmarks.speed.{part}").measure(self)

    def data(self, name: str) -> Cell:
        """The keys that select a data set, from its local copy if one was given."""
        return {"data.name": name} | (
            {"data.path": self.copies[name]} if name in self.copies else {}
        )


def in_turns(
    contenders: Mapping[Label, Callable[[], Result]], turns: int, seconds: float = 0.0
) -> dict[Label, list[Result]]:
    """Call each contender once a turn, in an order that rotates, and return all that each gave.

    There are `turns` turns, and more until `seconds` have passed.
    """
    results: dict[Label, list[Result]] = {label: [] for label in contenders}
    order, deadline = list(contenders), time.perf_counter() + seconds
    while len(results[order[0]]) < turns or time.perf_counter() < deadline:
        for label in order:
            results[label].append(contenders[label]())
        order = order[1:] + order[:1]
    return results


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
