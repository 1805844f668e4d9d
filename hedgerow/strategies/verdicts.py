"""What became of each node in a round."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from flwr.app import MetricRecord


@dataclass(frozen=True)
class Verdicts:
    admitted: list[int] = field(default_factory=list)
    refused: dict[int, str] = field(default_factory=dict)
    """Everyone who was asked and left out of the aggregate, with the reason."""
    notes: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    """What the defence measured about the nodes that it examined."""
    stand_in: str | None = None
    """The rule that judged instead of the probes, in a round where they carried no information."""

    def by_reason(self) -> dict[str, list[int]]:
        return by_reason(self.refused)

    def metrics(self) -> MetricRecord:
        """Flower's metrics hold only numbers, so each reason is a key and its value the nodes."""
        record = MetricRecord(
            {"num-admitted": len(self.admitted), "num-refused": len(self.refused)}
        )
        record.update({f"refused: {reason}": nodes for reason, nodes in self.by_reason().items()})
        if self.stand_in:
            record[f"probes uninformative, judged by {self.stand_in}"] = 1
        return record


def by_reason(refused: Mapping[int, str]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for node, reason in refused.items():
        groups[reason].append(node)
    return dict(groups)


def describe(refused: Mapping[int, str]) -> str:
    """Name the refused nodes on one line."""
    return "; ".join(
        f"{', '.join(map(str, nodes))} ({why})" for why, nodes in by_reason(refused).items()
    )
