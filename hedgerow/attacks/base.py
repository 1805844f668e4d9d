"""What every attack takes and gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

from pydantic import Field, PositiveFloat, PositiveInt

from hedgerow.cores import on_each_core
from hedgerow.defenses.base import Outcome
from hedgerow.defenses.columns import column_blocks, fill_blocks
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.peer import own_models, pull_towards
from hedgerow.errors import HedgerowError
from hedgerow.late import Tensor, torch
from hedgerow.layout import Layout
from hedgerow.memory import empty_rows
from hedgerow.settings import Settings
from hedgerow.tasks.datasets import Dataset, Examples

Memory = Mapping[str, Tensor]

_AGAINST_A_SERVER = ("noise", "disguise", "claim", "rejoin")


def _cannot_train(models: Tensor, poisoned: bool) -> Tensor:
    raise HedgerowError("this attacker cannot train again")


@dataclass(frozen=True)
class View:
    """What a group of colluders may know. It holds neither the run's seed nor a server's secret."""

    sent: Tensor
    """The model that each of them was sent."""
    own: Tensor
    """The update that each of them trained; no rows unless the attack trains."""
    honest: Tensor
    """The honest clients' updates; at least one row if the attack is omniscient."""
    attackers: int
    """How many attack in this round, in this group or not."""
    generators: Sequence[torch.Generator]
    """One for each of them."""
    population: int | None = None
    """How many clients a round asks, for attackers that do not see the honest ones."""
    round: int = 1
    honest_ids: Sequence[int] = ()
    layout: Layout | None = None
    surrogate: Callable[[], Tensor] | None = None
    """Gives a model that the attackers have trained to be wrong."""
    memory: Memory = field(default_factory=dict)
    """What `Attack.observe` last returned."""
    train: Callable[[Tensor, bool], Tensor] = _cannot_train
    """Gives each one's update from its row of models, on poisoned data or else on clean."""

    @property
    def clients(self) -> int:
        return self.population or len(self.honest) + self.attackers

    def by_columns(self, work: Callable[[Tensor, slice], Tensor]) -> Tensor:
        """Build a vector from blocks of the honest updates' columns, which are never all copied."""
        out = empty_rows(1, self.honest)
        return fill_blocks(out, lambda at: work(self.honest[:, at], at), self.blocks)[0]

    @cached_property
    def blocks(self) -> list[slice]:
        return column_blocks(self.honest.shape[1], len(self.honest), self.honest.device)

    @cached_property
    def mean(self) -> Tensor:
        inbox = Inbox.at_server(self.honest)
        return inbox.combine(inbox.weights)[0].div_(len(self.honest))

    @cached_property
    def std(self) -> Tensor:
        """The sample standard deviation, or zero for a lone honest client."""
        mean = self.mean
        squares = self.by_columns(lambda block, at: (block - mean[at]).square_().sum(dim=0))
        return squares.div_(max(len(self.honest) - 1, 1)).sqrt_()

    def norms(self, centre: Tensor | None = None) -> Tensor:
        """Each honest update's distance from `centre`, or from zero."""
        return Inbox.at_server(self.honest).norms(centre)

    def along(self, direction: str) -> Tensor:
        """The directions of Shejwalkar and Houmansadr (2021), to push against."""
        if direction == "std":
            return self.std
        return self.mean.sign() if direction == "sign" else self.mean

    def draw(self, sampler: Callable[..., Tensor]) -> Tensor:
        """Return a row from `torch.rand` or `torch.randn` for each colluder."""
        rows = empty_rows(len(self.generators), torch.empty(0, self.sent.shape[1]))

        def fill(row: int) -> None:
            sampler(rows.shape[1], generator=self.generators[row], out=rows[row])

        list(on_each_core(fill, range(len(rows)), rows.device))
        return rows.to(self.sent)


@dataclass(frozen=True)
class EdgeView:
    """What attackers know of the gossiping nodes that they neighbour, with a row for each."""

    honest: Inbox
    """The models of each receiver, first, and of its honest neighbours."""
    hostile: Tensor
    """Receivers x places: the attackers' own places."""
    own_class_biases: Callable[[], Tensor]
    noise: Callable[[], Tensor]
    """Standard normal noise, with a row for each of the attackers' places."""
    relabel: Callable[[Tensor], Tensor]
    """Changes models so that they answer with the next class."""
    rehearsal: Callable[[], Callable[[Tensor], Outcome]]
    """Copies each receiver's rule and state, to try what it does with the attackers' model."""

    @cached_property
    def own(self) -> Tensor:
        """The receiver's model."""
        return own_models(self.honest)

    @cached_property
    def mean(self) -> Tensor:
        """Of the receiver and its honest neighbours."""
        return self.honest.average(self.honest.heard)

    @property
    def balancing_pull(self) -> Tensor:
        """The pull that, on the attackers' edges, would equal that of all honest neighbours."""
        weights = self.honest.weights
        ratios = weights / (weights * self.hostile).sum(dim=1, keepdim=True)
        return pull_towards(self.honest, ratios) - self.own


class Attack(Settings):
    """An attack and its options. It changes neither itself nor its view."""

    name: ClassVar[str]
    omniscient: ClassVar[bool] = False
    trains: ClassVar[bool] = False
    poisons_data: ClassVar[bool] = False
    remembers: ClassVar[bool] = False
    rehearses: ClassVar[bool] = False
    """Whether it tries its updates on a copy of the defence."""
    gossip_defaults: ClassVar[Mapping[str, float]] = {}
    """Whole models call for other sizes than updates do."""

    fraction: float = Field(0.2, ge=0, lt=1)
    """The share of all clients that attack."""
    nodes: str | None = Field(None, pattern=r"^\d{1,9}(\s*,\s*\d{1,9})*$")
    """Names the attackers, as in "2, 5", instead of drawing that share."""
    probe_aware: bool = False
    """Whether attackers recognise probes and answer them honestly."""
    start: PositiveInt | None = None
    """The first round of the attack. Until then, attackers are honest."""
    period: PositiveInt | None = None
    """They attack for so many rounds, and then pause for as many."""
    noise: PositiveFloat | None = None
    """Each adds Gaussian noise of so many honest standard deviations, to look unlike the others."""
    disguise: PositiveFloat | None = None
    """Each adds this multiple of what sets its own honest update apart from the honest mean."""
    claim: PositiveInt | None = None
    """They claim so many times the examples that they hold."""
    rejoin: bool = False
    """Whether an attacker that is refused returns under a new id."""

    def is_active(self, number: int) -> bool:
        since = number - (self.start or 1)
        return since >= 0 and not (self.period and since // self.period % 2)

    def check_in_gossip(self) -> None:
        for option in _AGAINST_A_SERVER:
            if getattr(self, option) != type(self).model_fields[option].default:
                raise HedgerowError(f"attack.{option} is not an option of gossip mode")

    def forge(self, view: View) -> Tensor:
        """The attack on a server, under its noise and disguise."""
        return self(view) + self.cover(view) if self.noise or self.disguise else self(view)

    def cover(self, view: View) -> Tensor | float:
        """What each colluder adds so as to look unlike the others."""
        if not (self.noise or self.disguise):
            return 0.0
        own = view.train(view.sent, False) if self.disguise or len(view.honest) < 2 else view.sent
        cover = torch.zeros_like(view.sent)
        if self.disguise:
            cover += self.disguise * (own - view.mean if len(view.honest) else own)
        if self.noise:
            spread = view.std if len(view.honest) > 1 else own.std(dim=1, keepdim=True)
            cover.addcmul_(self.noise * spread, view.draw(torch.randn))
        return cover

    def count(self, clients: int) -> int:
        return len(self.named_nodes) or int(self.fraction * clients + 0.5)

    @property
    def named_nodes(self) -> frozenset[int]:
        return frozenset(map(int, self.nodes.split(",")) if self.nodes else ())

    def poison(self, data: Dataset, generator: torch.Generator) -> Examples:
        """Return the training set as attackers train on it."""
        return data.train

    def observe(self, view: View) -> Memory:
        """Return what to remember. It is called as each round begins, before the attack itself."""
        return {}

    @classmethod
    def modes(cls) -> tuple[str, ...]:
        defined = {
            "central": cls.__call__ is not Attack.__call__,
            "gossip": cls.per_receiver is not Attack.per_receiver,
        }
        return tuple(mode for mode in defined if defined[mode])

    def __call__(self, view: View) -> Tensor:
        """Against a server: an update for each colluder, or a single one that they all send."""
        raise HedgerowError(f"{self.name} is not defined against a server")

    def per_receiver(self, view: EdgeView) -> Tensor:
        """In gossip: a model for each receiver, or for each of the attackers' places."""
        raise HedgerowError(f"{self.name} is not defined in gossip")
