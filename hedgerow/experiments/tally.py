"""Scores a run's verdicts against who really attacked."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_SCORES = ("accuracy", "worst_accuracy", "disagreement", "backdoor_accuracy")

Line = Mapping[str, Any]
"""One line of `rounds.jsonl`."""


def verdict_counts(line: Line) -> tuple[Counter[int], dict[int, Mapping[str, int]]]:
    """Count the updates that each client was to give, and those left out for each reason."""
    refused = {int(client): reasons for client, reasons in line["refused"].items()}
    if "offered" in line:
        return Counter({int(client): count for client, count in line["offered"].items()}), refused
    return Counter([*line["admitted"], *refused]), {c: {why: 1} for c, why in refused.items()}


def refused_of(line: Line) -> tuple[int, int]:
    """Return the number of updates refused, and the number in all."""
    asked, refused = verdict_counts(line)
    return sum(sum(reasons.values()) for reasons in refused.values()), asked.total()


@dataclass
class Tally:
    attackers: frozenset[int] | None
    """None where nobody knows them."""
    names: Sequence[str] = ()
    """By client id, where clients are real sites or are named in the data."""
    rounds: int = 0
    seconds: float = 0.0
    scores: dict[str, float | None] = field(default_factory=lambda: {"accuracy": None})
    idle_rounds: int = 0
    """Rounds that admitted nobody."""
    admitting: list[bool] = field(default_factory=list)
    """For each line, whether anyone was admitted."""
    asked: Counter[int] = field(default_factory=Counter)
    reasons: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, line: Line) -> None:
        span, self.rounds = line["round"] - self.rounds, line["round"]
        self.seconds += line["seconds"]
        self.scores = {key: line[key] for key in _SCORES if key in line}
        asked, refused = verdict_counts(line)
        self.asked.update(asked)
        for client, reasons in refused.items():
            self.reasons[client].update(reasons)
        self.admitting.append(refused_of(line)[0] < asked.total())
        self.idle_rounds += 0 if self.admitting[-1] else span

    def refused_share(self, attackers: bool) -> float | None:
        """The TPR over the attackers, or the FPR over the honest clients."""
        if self.attackers is None:
            return None
        group = [client for client in self.asked if (client in self.attackers) == attackers]
        refusals = sum(self.reasons[client].total() for client in group if client in self.reasons)
        return refusals / sum(self.asked[client] for client in group) if group else None

    def summary(self) -> dict[str, Any]:
        return {
            "rounds": self.rounds,
            "seconds": round(self.seconds, 3),
            **self.scores,
            "tpr": self.refused_share(attackers=True),
            "fpr": self.refused_share(attackers=False),
            "idle_rounds": self.idle_rounds,
            "attackers": None if self.attackers is None else sorted(self.attackers),
            **({"names": dict(enumerate(self.names))} if self.names else {}),
            "refused": {str(client): dict(self.reasons[client]) for client in sorted(self.reasons)},
        }
