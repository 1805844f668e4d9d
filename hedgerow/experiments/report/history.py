"""A run as a report sees it, whether it is finished, going or killed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from hedgerow.errors import HedgerowError
from hedgerow.experiments.report.drawing import ATTACKER, HONEST, UNKNOWN
from hedgerow.experiments.report.metrics import SCORES, SECONDS, TRAFFIC
from hedgerow.experiments.saved_run import SavedRun
from hedgerow.experiments.tally import Tally

Curve = dict[int, float]
"""A value by round."""


class History:
    def __init__(self, path: Path) -> None:
        self.saved = SavedRun(path)
        self.keys = self.saved.keys()
        self.summary = self.saved.summary() or {"status": "not started"}
        self.lines = list(self.saved.lines())
        rounds = [0, *(line["round"] for line in self.lines)]
        self.rounds: int = rounds[-1]
        self.spans = {now: now - before for before, now in pairwise(rounds)}
        """How many rounds each line covers."""
        attackers = self.summary.get("attackers")
        self._attackers = None if attackers is None else frozenset(attackers)

    @cached_property
    def tally(self) -> Tally:
        tally = Tally(self._attackers)
        for line in self.lines:
            tally.add(line)
        return tally

    @cached_property
    def scores(self) -> dict[str, float]:
        """Each of `SCORES` that the run has."""
        known = dict(self.summary)
        if known["status"] == "running":  # such a summary lags behind the log
            known |= self.tally.summary()
        if self.rounds:
            known[SECONDS.key] = self.seconds / self.rounds
        if sent := self.megabytes("sent"):
            total = sum(self.spans[at] * size for at, size in self.megabytes().items())
            known[TRAFFIC.key] = total / sum(self.spans[at] for at in sent)
        return {m.key: float(known[m.key]) for m in SCORES if known.get(m.key) is not None}

    @property
    def seconds(self) -> float:
        return float(sum(line["seconds"] for line in self.lines))

    def curve(self, key: str) -> Curve:
        return {line["round"]: float(line[key]) for line in self.lines if line.get(key) is not None}

    def megabytes(self, *ways: str) -> Curve:
        """The traffic of a round, `sent`, `received` or both."""
        return {
            line["round"]: sum(line["traffic"][way] for way in ways or ("sent", "received"))
            / (1e6 * self.spans[line["round"]])
            for line in self.lines
            if line.get("traffic")
        }

    def role(self, client: int) -> str:
        if self._attackers is None:
            return UNKNOWN
        return ATTACKER if client in self._attackers else HONEST

    def name(self, client: int) -> Any:
        """A site's or a given client's name, or else its number."""
        return self.summary.get("names", {}).get(str(client), client)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the folder whose JSON is well formed but is not what a run writes."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise HedgerowError(f"a record in {path} is damaged: {error!r}") from error
