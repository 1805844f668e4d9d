"""The typed config of a run, in each mode."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    PrivateAttr,
    SerializeAsAny,
    model_validator,
)

from hedgerow.attacks import Attack
from hedgerow.attacks.backdoor import Backdoor
from hedgerow.defenses import Defense
from hedgerow.defenses.chain import Chain
from hedgerow.defenses.steps import Step
from hedgerow.errors import HedgerowError
from hedgerow.gossip.adversary import check_attack
from hedgerow.gossip.network import Network
from hedgerow.gossip.nodes import GossipProtocol, check_rule
from hedgerow.gossip.peers.settings import PeerSettings
from hedgerow.seeds import numpy_generator
from hedgerow.settings import Device, Settings
from hedgerow.tasks.classifier import ModelSettings
from hedgerow.tasks.data import DataSettings
from hedgerow.tasks.dro import DroSettings
from hedgerow.tasks.sgd import StepSettings, TrainSettings
from hedgerow.tasks.shifts import ShiftSettings
from hedgerow.tasks.sources.base import require_memory
from hedgerow.tasks.task import Task, load_task
from hedgerow.topologies.edges import Edges, Indices
from hedgerow.topologies.graphs import TopologySettings

MAX_CLIENTS = 100_000
MAX_TIMEOUT = 43_200  # the lifetime of a Flower message
_REPORTS = 50


class Config(Settings):
    """With no key set, each mode is a short demo on the digits, under attack."""

    default_defense: ClassVar[str]

    mode: str
    seed: NonNegativeInt = 0
    rounds: PositiveInt = 30
    clients: int = Field(20, ge=1, le=MAX_CLIENTS)
    sites: str | None = None
    """The real sites that take part, as in "north, south". Each one's place is its client id."""
    timeout: float = Field(3600.0, gt=0, le=MAX_TIMEOUT)
    device: Device = "auto"
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    dro: DroSettings | None = None
    shift: ShiftSettings | None = None
    defense: SerializeAsAny[Defense]
    attack: SerializeAsAny[Attack]
    _own_task: Callable[[], Task] | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _each_site_is_a_client(self) -> Self:
        names = self.site_names
        if len(set(names)) < len(names):
            raise HedgerowError(f"sites = {self.sites!r} names a site twice")
        if names and len(names) != self.clients:
            raise HedgerowError(f"clients = {self.clients}, but the run has {len(names)} sites")
        return self

    @model_validator(mode="after")
    def _someone_is_honest(self) -> Self:
        if max(self.attack.named_nodes, default=0) >= self.clients:
            raise HedgerowError(f"attack.nodes must lie from 0 to {self.clients - 1}")
        if (attackers := self.attack.count(self.clients)) >= self.clients:
            raise HedgerowError(
                f"{attackers} attackers leave no honest client among {self.clients}"
            )
        return self

    @model_validator(mode="after")
    def _sites_can_do_it(self) -> Self:
        for need, holds in self._needs().items():
            if holds and self.sites:
                raise HedgerowError(f"{need}, so it runs only in a simulation")
        return self

    def _needs(self) -> dict[str, bool]:
        """What a real site or its server cannot have, and whether this run asks for it."""
        return {
            f"{self.attack.name} copies the defence's state": self.attack.rehearses,
            "attack.rejoin gives attackers new ids": self.attack.rejoin,
        }

    @property
    def data_holders(self) -> int:
        return self.clients

    @property
    def site_names(self) -> list[str]:
        """Empty in a simulation."""
        return [] if self.sites is None else [name.strip() for name in self.sites.split(",")]

    @property
    def knows_attackers(self) -> bool:
        """Whether verdicts can be scored: in a simulation, or where a run stages its own attack."""
        return self.sites is None or bool(self.attack.count(self.clients))

    def attackers(self) -> frozenset[int]:
        drawn = numpy_generator(self.seed, "attackers").permutation(self.clients).tolist()
        return frozenset([*(self.attack.named_nodes or drawn)][: self.attack.count(self.clients)])

    def holding(self, task: Callable[[], Task]) -> Self:
        """Return a deployed run's config as one machine sees it, with only the data held there."""
        held = self.model_copy()
        held._own_task = task
        return held

    def task(self) -> Task:
        if self._own_task:
            return self._own_task()
        if self.sites is not None:
            raise HedgerowError("a run with sites is started by `hedgerow deploy run`")
        return load_task(self.data, self.model, self.data_holders, self.seed, self.device)

    def check_early(self) -> None:
        """Raise what shows on this machine before torch is imported or data is read."""
        for key, path in self.data.model_dump(by_alias=True, exclude_none=True).items():
            if key.endswith("path") and not Path(path).exists():
                raise HedgerowError(f"data.{key} {path} does not exist")

    def check(self) -> None:
        """Raise whatever would stop the run, reading its files."""
        self.task()

    def caveat(self) -> str | None:
        """Say so if the attack exceeds what the rule is set to withstand."""
        return None

    def tables(self) -> dict[str, Any]:
        """Return every setting, nested as in a TOML file."""
        tables = self.model_dump(by_alias=True, exclude_none=True)
        tables["defense"] = {"name": self.defense.name, **tables["defense"]}
        tables["attack"] = {"name": self.attack.name, **tables["attack"]}
        return tables


class CentralConfig(Config):
    default_defense = "specshield"

    mode: Literal["central"] = "central"
    participation: float = Field(1.0, gt=0, le=1)
    train: TrainSettings = TrainSettings()
    steps: tuple[Step, ...] = Field((), exclude=True)

    @model_validator(mode="after")
    def _rule_is_defined(self) -> Self:
        self.rule().check(self.sample_size, self.sampled_attackers)
        return self

    def _needs(self) -> dict[str, bool]:
        return super()._needs() | {
            f"{self.defense.name} with defense.root-size needs training data at the server": bool(
                self.defense.trusted_examples
            ),
            f"{self.defense.name} must be told who attacks": (
                self.defense.is_told_attackers and not self.knows_attackers
            ),
        }

    @property
    def sample_size(self) -> int:
        """How many clients are asked in a round."""
        return max(1, round(self.clients * self.participation))

    @property
    def sampled_attackers(self) -> int:
        """How many of them attack, on average."""
        return round(self.attack.count(self.clients) * self.participation)

    def rule(self) -> Defense:
        return Chain(steps=self.steps, rule=self.defense) if self.steps else self.defense

    def check(self) -> None:
        task = self.task()
        if not self.sites:
            size = self.sample_size * task.layout.size * task.layout.dtype.itemsize
            require_memory(size, "one round's updates", "lower clients or participation")
        if isinstance(self.attack, Backdoor):
            self.attack.test_set(task)

    def caveat(self) -> str | None:
        assumed = self.defense.withstands(self.sample_size)
        if assumed is None or assumed >= self.sampled_attackers:
            return None
        return f"{self.defense.name} assumes only {assumed} attackers: see defense.assumed-fraction"

    def tables(self) -> dict[str, Any]:
        steps = {"names": ",".join(step.name for step in self.steps)}
        for step in self.steps:
            steps |= step.model_dump(by_alias=True, exclude_none=True)
        return super().tables() | ({"steps": steps} if self.steps else {})


class GossipConfig(Config):
    default_defense = "lpe-tsr"

    mode: Literal["gossip"] = "gossip"
    rounds: PositiveInt = 500
    hosts: PositiveInt = 1
    report_every: PositiveInt | None = None
    train: StepSettings = StepSettings()
    topology: TopologySettings = TopologySettings()
    peers: PeerSettings | None = None

    @model_validator(mode="after")
    def _enough_nodes(self) -> Self:
        if self.data_holders < max(2, self.hosts):
            raise HedgerowError(
                f"gossip on {self.hosts} hosts needs {max(2, self.hosts)} honest nodes or more, "
                f"not {self.data_holders}"
            )
        return self

    @model_validator(mode="after")
    def _attack_sees_its_victims(self) -> Self:
        if self.attack.rehearses and self.hosts > 1:
            raise HedgerowError(f"{self.attack.name} copies each node's state: set hosts = 1")
        return self

    def _needs(self) -> dict[str, bool]:
        return super()._needs() | {
            f"{self.defense.name} must be told who attacks": self.defense.is_told_attackers,
            'topology.weights = "data-size" takes every size on trust': (
                self.topology.weights == "data-size"
            ),
        }

    @property
    def data_holders(self) -> int:
        return self.clients - self.attack.count(self.clients)

    @property
    def span(self) -> int:
        """The rounds from one report to the next."""
        return self.report_every or -(-self.rounds // _REPORTS)

    def check_early(self) -> None:
        super().check_early()
        self.attack.check_in_gossip()
        check_rule(self.defense, _network(self))

    def check(self) -> None:
        self.protocol().check()
        check_attack(self.attack, self.task())

    def caveat(self) -> str | None:
        for node, degree, attackers in _network(self).neighbourhoods():
            assumed = self.defense.withstands(degree + 1)
            if assumed is not None and attackers > assumed:
                return (
                    f"{self.defense.name} assumes {assumed} attackers at node {node}, which has "
                    f"{attackers}: see defense.assumed-count"
                )
        return None

    def network(self) -> Network:
        return _network(self)

    def protocol(self, network: Network | None = None) -> GossipProtocol:
        """A real site gives the network, since the graph's file is not on its machine."""
        network = network or _network(self)
        return GossipProtocol(
            network, self.task(), self.train, self.dro, self.defense, self.rounds, self.seed
        )

    def blocks(self) -> list[Indices]:
        """The honest nodes of each host."""
        return np.array_split(_network(self).honest, self.hosts)


MODES: Mapping[str, type[Config]] = {"central": CentralConfig, "gossip": GossipConfig}


@lru_cache(maxsize=1)
def _network(config: GossipConfig) -> Network:
    honest = np.setdiff1d(np.arange(config.clients), list(config.attackers()))
    by_size = config.topology.weights == "data-size"
    held = [len(shard) for shard in config.task().shards] if by_size else [1]
    # An attacker that admitted to having no data would get no weight, so it claims the average.
    sizes = np.full(config.clients, np.mean(held))
    sizes[honest] = held
    graph = config.topology.draw(config.clients, honest.tolist(), config.seed)
    return Network(Edges.of(graph, config.topology.weights, sizes), honest)
