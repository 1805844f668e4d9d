"""Drives a run with a server: one strategy, round after round."""

import logging
from dataclasses import replace
from math import isfinite
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord
from torch import Tensor

from hedgerow.attacks.backdoor import Backdoor
from hedgerow.defenses.fltrust import FlTrust
from hedgerow.experiments.config import CentralConfig
from hedgerow.experiments.run_folder import Checkpoint
from hedgerow.experiments.side_data import train_on_root
from hedgerow.grid import SynchronousGrid
from hedgerow.records import from_record, to_record
from hedgerow.seeds import derive_bytes
from hedgerow.server_app.grids.blocks import BlockGrid
from hedgerow.server_app.grids.omniscient import OmniscientGrid
from hedgerow.server_app.hosts import Hosts
from hedgerow.strategies.defended import Defended
from hedgerow.strategies.guarded import LOGGER


class CentralDriver:
    def __init__(self, hosts: Hosts, config: CentralConfig) -> None:
        LOGGER.setLevel(logging.CRITICAL)  # the display reports the same verdicts
        self._config, self._task = config, config.task()
        self._grid: SynchronousGrid = BlockGrid(hosts, config.clients)
        self._colluders = OmniscientGrid(
            self._grid, config.attack, config.attackers(), self._task.layout
        )
        if config.attack.omniscient or config.attack.remembers:
            self._grid = self._colluders
        self._number = 0
        self._triggered = None
        if isinstance(config.attack, Backdoor):
            self._triggered = replace(self._task, test=config.attack.test_set(self._task))
        self._strategy = Defended(
            config.defense,
            fraction_train=config.participation,
            min_train_nodes=config.sample_size,
            min_available_nodes=config.clients,
            probe_timeout=config.timeout,
            device=self._task.device,
            steps=config.steps,
            train_trusted=self._train_on_root,
        )
        if config.defense.is_told_attackers:
            self._strategy.revealed = config.attackers()

    def begin(self) -> Checkpoint:
        # From the seed only because every client is simulated, and no attack's view holds it.
        return Checkpoint(
            0,
            self._task.initial,
            derive_bytes(32, self._config.seed, "secret"),
            {"defense": {}, "attack": {}},
        )

    def advance(self, last: Checkpoint) -> tuple[Checkpoint, dict[str, Any]]:
        strategy, number = self._strategy, last.round + 1
        self._number, self._colluders.memory = number, last.state["attack"]
        strategy.secret, strategy.state = last.secret, last.state["defense"]
        messages = strategy.configure_train(
            number, to_record(last.model), ConfigRecord(), self._grid
        )
        replies = self._grid.send_and_receive(messages, timeout=self._config.timeout)
        arrays, _ = strategy.aggregate_train(number, replies)
        model = from_record(arrays) if arrays else last.model
        state = {"defense": strategy.state, "attack": self._colluders.memory}
        checkpoint = Checkpoint(number, model, last.secret, state)
        accuracy, loss = map(float, self._task.evaluate(self.models(checkpoint)))
        scores = {"accuracy": accuracy, "loss": loss if isfinite(loss) else None}
        if self._triggered:
            scores["backdoor_accuracy"] = float(
                self._triggered.evaluate(self.models(checkpoint))[0]
            )
        return checkpoint, scores | vars(strategy.verdicts)

    def models(self, checkpoint: Checkpoint) -> Tensor:
        return self._task.vector(checkpoint.model)[None]

    def _train_on_root(self, record: ArrayRecord) -> ArrayRecord:
        assert isinstance(self._config.defense, FlTrust)
        model, size = from_record(record), self._config.defense.root_size
        trained = train_on_root(self._config, size, self._task.vector(model), self._number)
        return to_record(self._task.layout.unflatten(trained.cpu().numpy(), model))
