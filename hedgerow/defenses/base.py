"""What every defence takes and gives."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor

from hedgerow.defenses.inbox import Inbox
from hedgerow.layout import Layout
from hedgerow.settings import Settings

State = Mapping[Any, Any]
"""Tensors, numbers and text in plain containers, so that a checkpoint can hold it."""

Ask = Callable[[Sequence[int], Tensor], tuple[Tensor, list[bool]]]
"""Has each client train from its row of models. Gives their updates, and who sent a valid one."""


@dataclass(frozen=True)
class Context:
    """All that a defence may know besides the updates. It never says who attacks."""

    round: int
    reference: Tensor
    """The model that the updates start from."""
    layout: Layout
    secret: bytes
    """A key for randomness that clients must not foresee."""
    ask: Ask
    state: State = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    aggregate: Tensor
    """One update for each receiver; zero where it admitted nobody."""
    refused: Mapping[str, Tensor] = field(default_factory=dict)
    """For each reason, the places in the inbox that were left out for it."""
    state: State = field(default_factory=dict)
    notes: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    """What was measured about each client, for the record."""


class Defense(Settings):
    """A rule and its options. It changes neither itself nor its arguments."""

    name: ClassVar[str]

    def check(self, clients: int) -> None:
        """Raise `ConditionError` if the rule is not defined for so many updates."""

    @abstractmethod
    def __call__(self, inbox: Inbox, context: Context) -> Outcome: ...


class AssumesAttackers(Defense):
    """A rule that must be told what share of its inputs to withstand."""

    assumed_fraction: float = Field(0.2, ge=0, lt=0.5)

    def assumed(self, clients: Tensor) -> Tensor:
        return (clients.double() * self.assumed_fraction + 1e-9).long()  # 0.29 * 100 < 29
