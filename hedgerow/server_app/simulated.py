"""A central run's simulated clients, with the attackers among them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from flwr.app import ArrayRecord, Message, MetricRecord
from flwr.serverapp import Grid

from hedgerow.attacks.backdoor import Backdoor
from hedgerow.experiments.config import CentralConfig
from hedgerow.experiments.side_data import root_scorer, train_on_root
from hedgerow.layout import Arrays
from hedgerow.records import from_record, to_record
from hedgerow.seeds import simulation_secret
from hedgerow.server_app.central import guard_options
from hedgerow.server_app.grids.blocks import BlockGrid
from hedgerow.server_app.grids.front import Aliases, FrontGrid
from hedgerow.server_app.grids.omniscient import OmniscientGrid
from hedgerow.server_app.grids.rehearsing import RehearsingGrid
from hedgerow.server_app.hosts import Hosts
from hedgerow.strategies.defended import Defended
from hedgerow.strategies.guarded import GuardOptions
from hedgerow.strategies.verdicts import Verdicts


class _Unmasking(Defended):
    """After each round, names the clients behind the ids, and gives the `returning` new ones."""

    def __init__(
        self, aliases: Aliases, returning: frozenset[int], *args: Any, **options: Any
    ) -> None:
        super().__init__(*args, **options)
        self._aliases, self._returning = aliases, returning

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        result = super().aggregate_train(server_round, replies)
        client, verdicts = self._aliases.behind, self.verdicts
        self.verdicts = Verdicts(
            sorted(map(client, verdicts.admitted)),
            dict(sorted((client(node), reason) for node, reason in verdicts.refused.items())),
            {client(node): note for node, note in verdicts.notes.items()},
            verdicts.stand_in,
        )
        self._aliases.renew(sorted(self.verdicts.refused.keys() & self._returning))
        return result


class Simulated:
    def __init__(self, hosts: Hosts, config: CentralConfig) -> None:
        self._config, self._task, attack = config, config.task(), config.attack
        self._clients, self._aliases = BlockGrid(hosts, config.clients), Aliases(config.clients)
        self._colluders = (
            RehearsingGrid(self._clients, config, self._aliases.of)
            if attack.rehearses
            else OmniscientGrid(self._clients, attack, config.attackers(), self._task.layout)
        )
        colludes = attack.omniscient or attack.remembers
        self._front = FrontGrid(self._colluders if colludes else self._clients, self._aliases)
        self.grid: Grid = self._front
        self._triggered = None
        if isinstance(attack, Backdoor):
            self._triggered = replace(self._task, test=attack.test_set(self._task))
        self.strategy: Defended = _Unmasking(
            self._aliases,
            config.attackers() if attack.rejoin else frozenset(),
            config.defense,
            fraction_train=config.participation,
            min_train_nodes=config.sample_size,
            min_available_nodes=config.clients,
            **self._options(),
        )

    @property
    def memory(self) -> Mapping[str, Any]:
        return {**self._colluders.memory, "returns": self._aliases.returns}

    @memory.setter
    def memory(self, memory: Mapping[str, Any]) -> None:
        self._colluders.memory = {key: memory[key] for key in memory.keys() - {"returns"}}
        self._aliases.returns = memory.get("returns", {})
        if self._config.defense.is_told_attackers:
            self.strategy.revealed = set(map(self._aliases.of, self._config.attackers()))

    def begin(self) -> tuple[Arrays, bytes]:
        return self._task.initial, simulation_secret(self._config.seed)

    def score(self, model: Arrays) -> dict[str, Any]:
        scores: dict[str, Any] = self._task.score(model)
        if self._triggered:
            scores["backdoor_accuracy"] = self._triggered.score(model)["accuracy"]
        scores["traffic"] = dict(self._front.traffic)
        self._front.traffic.clear()
        return scores

    def _options(self) -> GuardOptions:
        options = guard_options(self._config)
        if size := self._config.defense.trusted_examples:
            score = root_scorer(self._config, size)
            options["evaluate_trusted"] = lambda record: score(from_record(record))
            options["train_trusted"] = partial(self._train_on_root, size)
        return options

    def _train_on_root(self, size: int, record: ArrayRecord) -> ArrayRecord:
        model = from_record(record)
        trained = train_on_root(self._config, size, self._task.vector(model), self._clients.round)
        return to_record(self._task.layout.unflatten(trained.cpu().numpy(), model))
