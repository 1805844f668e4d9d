"""What every defence takes and gives."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from hedgerow.defenses.inbox import Inbox
from hedgerow.errors import ConditionError, HedgerowError
from hedgerow.late import Tensor, torch
from hedgerow.layout import Layout
from hedgerow.settings import Settings

State = Mapping[Any, Any]
"""Tensors, numbers and text in plain containers, so that a checkpoint can hold it."""

# A group's probes and answers are held together. Each further group is one more wait for replies.
_GROUP_NUMBERS, _MOST_GROUPS = 2**26, 12
_ROUNDING = 1e-9  # 0.29 * 100 falls just short of 29

Ask = Callable[[Sequence[int], Iterable[Tensor]], tuple[Tensor, list[bool]]]
"""Has each client train from its row of models. Gives their updates, and who sent a valid one."""


Measure = Literal["accuracy", "loss"]


@dataclass(frozen=True)
class Local:
    """What a gossiping node has that a server lacks."""

    rounds: int
    score: Callable[[Sequence[Tensor], Measure, int, float], Tensor]
    """Scores models, given as receivers x places x numbers for each array, on a fresh sample of
    each receiver's data: so many examples, or such a share of them if that is fewer. Higher is
    better."""


def _cannot_ask(clients: Sequence[int], models: Iterable[Tensor]) -> tuple[Tensor, list[bool]]:
    raise HedgerowError("only a server can probe clients")


@dataclass(frozen=True)
class Context:
    """All that a defence may know besides the updates."""

    round: int
    reference: Tensor
    """The model that the updates start from; in gossip, one for each receiver."""
    layout: Layout
    secret: bytes
    """A key for randomness that clients must not foresee."""
    ask: Ask = _cannot_ask
    state: State = field(default_factory=dict)
    connected: Callable[[], Iterable[int]] = tuple
    """Lists all the clients that could be asked, sampled or not."""
    trusted: Callable[[], Tensor] | None = None
    """Trains on the server's own data, and gives that update."""
    evaluate: Callable[[Tensor], tuple[float, float]] | None = None
    """Gives a model's loss and accuracy on the server's own data."""
    local: Local | None = None
    revealed: Tensor | None = None
    """The places that attackers fill, for a rule that `is_told_attackers` and no other."""

    def groups(self, clients: Sequence[int]) -> Iterator[Sequence[int]]:
        """Split clients into those to `ask` at the same time."""
        size = max(_GROUP_NUMBERS // self.layout.size, -(-len(clients) // _MOST_GROUPS), 1)
        return (clients[first : first + size] for first in range(0, len(clients), size))


@dataclass(frozen=True)
class Outcome:
    aggregate: Tensor
    """One update for each receiver; zero where it admitted nobody."""
    refused: Mapping[str, Tensor] = field(default_factory=dict)
    """For each reason, the places in the inbox that were left out for it."""
    state: State = field(default_factory=dict)
    notes: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    """What was measured about each client, for the record."""
    stand_in: str | None = None
    """The rule that judged in this one's place, if this one could not."""


class Defense(Settings):
    """A rule and its options. It never changes itself, nor its arguments unless it `overwrites`."""

    name: ClassVar[str]
    modes: ClassVar[tuple[str, ...]] = ("central",)
    knows_clients: ClassVar[bool] = False
    """Whether it follows each client from round to round."""
    probes: ClassVar[bool] = False
    fewest_clients: ClassVar[int] = 1

    @property
    def is_told_attackers(self) -> bool:
        """True only for yardsticks. Any other rule finds `Context.revealed` empty."""
        return False

    @property
    def overwrites(self) -> bool:
        """Whether it may get a disposable inbox. Any other rule can read its updates throughout."""
        return False

    @property
    def trusted_examples(self) -> int | None:
        """How many clean examples a simulation must give the server."""
        return None

    def check(self, clients: int, attackers: int = 0) -> None:
        """Raise `ConditionError` if the rule is undefined for so many updates. Call it first."""
        if clients < self.fewest_clients:
            raise ConditionError(f"{self.name} needs n >= {self.fewest_clients}, but n = {clients}")

    def check_node(self, neighbours: int, attackers: int) -> None:
        """The same at a gossiping node, whose own model is one more."""
        self.check(neighbours + 1, attackers)

    def withstands(self, clients: int) -> int | None:
        """How many attackers it is set to withstand among so many, if it has such a setting."""
        return None

    def without_probes(self) -> "Defense":
        """The rule that is left for clients who pass every probe."""
        return self

    @abstractmethod
    def __call__(self, inbox: Inbox, context: Context) -> Outcome: ...


class AssumesAttackers(Defense):
    """A rule that must be given f, the number of its n inputs to withstand."""

    condition: ClassVar[str] = "n > 2f"

    assumed_fraction: float = Field(0.2, ge=0, lt=0.5)
    assumed_count: Annotated[int, Field(ge=0, le=10**6)] | Literal["oracle"] | None = None
    """Overrides the fraction. With `oracle`, each receiver is told its true number."""

    @property
    def is_told_attackers(self) -> bool:
        return self.assumed_count == "oracle"

    def holds(self, clients: int, assumed: int) -> bool:
        """Whether `condition` is met."""
        return clients > 2 * assumed

    def withstands(self, clients: int) -> int | None:
        if self.assumed_count is None:
            return int(clients * self.assumed_fraction + _ROUNDING)
        return None if self.assumed_count == "oracle" else self.assumed_count

    def check(self, clients: int, attackers: int = 0) -> None:
        if (assumed := self.withstands(clients)) is None:
            assumed = attackers
        if not self.holds(clients, assumed):
            raise ConditionError(
                f"{self.name} needs {self.condition}, but n = {clients}, f = {assumed}"
            )

    def assumed_at(self, inbox: Inbox, context: Context) -> Tensor:
        """Each receiver's f."""
        if self.assumed_count is None:
            return share_of(inbox.counts, self.assumed_fraction)
        if self.assumed_count == "oracle":
            return (inbox.heard & revealed(context)).sum(dim=1)
        return torch.full_like(inbox.counts, self.assumed_count)


def share_of(counts: Tensor, fraction: float) -> Tensor:
    """Rounded down."""
    return (counts.double() * fraction + _ROUNDING).long()


def revealed(context: Context) -> Tensor:
    if context.revealed is None:
        raise HedgerowError("an oracle must be told who attacks, which only a simulation can do")
    return context.revealed
