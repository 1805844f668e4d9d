"""Scores a run's verdicts against who really attacked."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_STALLED_ROUNDS = 5


@dataclass
class Tally:
    attackers: frozenset[int]
    rounds: int = 0
    seconds: float = 0.0
    accuracy: float | None = None
    idle_rounds: int = 0
    """Rounds that admitted nobody."""
    idle_streak: int = 0
    asked: Counter[int] = field(default_factory=Counter)
    reasons: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, line: Mapping[str, Any]) -> None:
        """Count one line of `rounds.jsonl`."""
        self.rounds, self.accuracy = line["round"], line["accuracy"]
        self.seconds += line["seconds"]
        self.idle_rounds += not line["admitted"]
        self.idle_streak = 0 if line["admitted"] else self.idle_streak + 1
        self.asked.update([*line["admitted"], *map(int, line["refused"])])
        for client, reason in line["refused"].items():
            self.reasons[int(client)][reason] += 1

    @property
    def stalled(self) -> bool:
        """Whether the run ended without training: in all its rounds, or in its last few."""
        return self.idle_streak >= min(self.rounds, _STALLED_ROUNDS)

    def refused_share(self, attackers: bool) -> float | None:
        """The TPR over the attackers, or the FPR over the honest clients."""
        group = [client for client in self.asked if (client in self.attackers) == attackers]
        refusals = sum(self.reasons[client].total() for client in group if client in self.reasons)
        return refusals / sum(self.asked[client] for client in group) if group else None

    def summary(self) -> dict[str, Any]:
        return {
            "rounds": self.rounds,
            "seconds": round(self.seconds, 3),
            "accuracy": self.accuracy,
            "tpr": self.refused_share(attackers=True),
            "fpr": self.refused_share(attackers=False),
            "idle_rounds": self.idle_rounds,
            "attackers": sorted(self.attackers),
            "refused": {str(client): dict(self.reasons[client]) for client in sorted(self.reasons)},
        }
