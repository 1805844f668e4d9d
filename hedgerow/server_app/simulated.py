"""A central run's simulated clients, with the attackers among them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flwr.app import ArrayRecord
from flwr.serverapp import Grid

from hedgerow.attacks.backdoor import Backdoor
from hedgerow.defenses.fltrust import FlTrust
from hedgerow.experiments.config import CentralConfig
from hedgerow.experiments.side_data import train_on_root
from hedgerow.layout import Arrays
from hedgerow.records import from_record, to_record
from hedgerow.seeds import simulation_secret
from hedgerow.server_app.grids.blocks import BlockGrid
from hedgerow.server_app.grids.omniscient import OmniscientGrid
from hedgerow.server_app.hosts import Hosts
from hedgerow.strategies.defended import Defended


class Simulated:
    def __init__(self, hosts: Hosts, config: CentralConfig) -> None:
        self._config, self._task = config, config.task()
        clients = BlockGrid(hosts, config.clients)
        self._colluders = OmniscientGrid(
            clients, config.attack, config.attackers(), self._task.layout
        )
        colludes = config.attack.omniscient or config.attack.remembers
        self.grid: Grid = self._colluders if colludes else clients
        self._triggered = None
        if isinstance(config.attack, Backdoor):
            self._triggered = replace(self._task, test=config.attack.test_set(self._task))
        self._clients = clients
        self.strategy = Defended(
            config.defense,
            fraction_train=config.participation,
            min_train_nodes=config.sample_size,
            min_available_nodes=config.clients,
            probe_timeout=config.timeout,
            device=self._task.device,
            steps=config.steps,
            unscored=self._task.classifier.statistics,
            train_trusted=self._train_on_root,
        )
        if config.defense.is_told_attackers:
            self.strategy.revealed = config.attackers()

    @property
    def memory(self) -> Mapping[str, Any]:
        return self._colluders.memory

    @memory.setter
    def memory(self, memory: Mapping[str, Any]) -> None:
        self._colluders.memory = memory

    def begin(self) -> tuple[Arrays, bytes]:
        return self._task.initial, simulation_secret(self._config.seed)

    def score(self, model: Arrays) -> dict[str, Any]:
        scores = self._task.score(model)
        if self._triggered:
            scores["backdoor_accuracy"] = self._triggered.score(model)["accuracy"]
        return scores

    def _train_on_root(self, record: ArrayRecord) -> ArrayRecord:
        assert isinstance(self._config.defense, FlTrust)
        model, size = from_record(record), self._config.defense.root_size
        trained = train_on_root(self._config, size, self._task.vector(model), self._clients.round)
        return to_record(self._task.layout.unflatten(trained.cpu().numpy(), model))
