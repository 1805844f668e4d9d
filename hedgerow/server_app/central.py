"""Drives a run with a server: one strategy, round after round."""

import logging
from math import isfinite
from typing import Any

from flwr.app import ConfigRecord
from torch import Tensor

from hedgerow.experiments.config import CentralConfig
from hedgerow.experiments.run_folder import Checkpoint
from hedgerow.records import from_record, to_record
from hedgerow.seeds import derive_bytes
from hedgerow.server_app.grids.base import SynchronousGrid
from hedgerow.server_app.grids.blocks import BlockGrid
from hedgerow.server_app.grids.omniscient import OmniscientGrid
from hedgerow.server_app.hosts import Hosts
from hedgerow.strategies.defended import LOGGER, Defended


class CentralDriver:
    def __init__(self, hosts: Hosts, config: CentralConfig) -> None:
        LOGGER.setLevel(logging.CRITICAL)  # the display reports the same verdicts
        self._config, self._task = config, config.task()
        self._grid: SynchronousGrid = BlockGrid(hosts, config.clients)
        if config.attack.omniscient:
            self._grid = OmniscientGrid(self._grid, config.attackers(), self._task.layout)
        self._strategy = Defended(
            config.defense,
            fraction_train=config.participation,
            min_train_nodes=config.sample_size,
            min_available_nodes=config.clients,
            probe_timeout=config.timeout,
            device=self._task.device,
        )
        if config.defense.is_told_attackers:
            self._strategy.revealed = config.attackers()

    def begin(self) -> Checkpoint:
        # From the seed only because every client is simulated, and no attack's view holds it.
        return Checkpoint(0, self._task.initial, derive_bytes(32, self._config.seed, "secret"), {})

    def advance(self, last: Checkpoint) -> tuple[Checkpoint, dict[str, Any]]:
        strategy, number = self._strategy, last.round + 1
        strategy.secret, strategy.state = last.secret, last.state
        messages = strategy.configure_train(
            number, to_record(last.model), ConfigRecord(), self._grid
        )
        replies = self._grid.send_and_receive(messages, timeout=self._config.timeout)
        arrays, _ = strategy.aggregate_train(number, replies)
        model = from_record(arrays) if arrays else last.model
        checkpoint = Checkpoint(number, model, last.secret, strategy.state)
        accuracy, loss = map(float, self._task.evaluate(self.models(checkpoint)))
        scores = {"accuracy": accuracy, "loss": loss if isfinite(loss) else None}
        return checkpoint, scores | vars(strategy.verdicts)

    def models(self, checkpoint: Checkpoint) -> Tensor:
        return self._task.vector(checkpoint.model)[None]
