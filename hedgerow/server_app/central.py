"""Drives a run with a server: one strategy, round after round."""

import logging
from collections.abc import Mapping
from typing import Any, Protocol

from flwr.app import ConfigRecord
from flwr.serverapp import Grid
from torch import Tensor

from hedgerow.experiments.config import CentralConfig
from hedgerow.experiments.run_folder import Checkpoint
from hedgerow.layout import Arrays
from hedgerow.records import from_record, to_record
from hedgerow.strategies.defended import Defended
from hedgerow.strategies.exchange import handed_over
from hedgerow.strategies.guarded import LOGGER, GuardOptions


class Federation(Protocol):
    """The clients of a central run, simulated or real, and the strategy that asks them."""

    grid: Grid
    strategy: Defended
    memory: Mapping[str, Any]
    """What it must keep in a checkpoint."""

    def begin(self) -> tuple[Arrays, bytes]:
        """Return the first model, and the server's secret."""

    def score(self, model: Arrays) -> dict[str, Any]: ...


def guard_options(config: CentralConfig) -> GuardOptions:
    """What a run's config asks of its strategy, whether the clients are simulated or real."""
    task = config.task()
    return GuardOptions(
        probe_timeout=config.timeout,
        device=task.device,
        steps=config.steps,
        unscored=task.classifier.statistics,
    )


class CentralDriver:
    def __init__(self, federation: Federation, config: CentralConfig) -> None:
        LOGGER.setLevel(logging.CRITICAL)  # the display reports the same verdicts
        self._federation, self._config = federation, config

    def begin(self) -> Checkpoint:
        return Checkpoint(0, *self._federation.begin(), {"defense": {}, "attack": {}})

    def advance(self, last: Checkpoint) -> tuple[Checkpoint, dict[str, Any]]:
        federation, number = self._federation, last.round + 1
        strategy, grid = federation.strategy, federation.grid
        federation.memory = last.state["attack"]
        strategy.secret, strategy.state = last.secret, last.state["defense"]
        messages = strategy.configure_train(number, to_record(last.model), ConfigRecord(), grid)
        replies = [*grid.send_and_receive(messages, timeout=self._config.timeout)]
        arrays, _ = strategy.aggregate_train(number, handed_over(replies))
        model = from_record(arrays) if arrays else last.model
        state = {"defense": strategy.state, "attack": federation.memory}
        checkpoint = Checkpoint(number, model, last.secret, state)
        return checkpoint, federation.score(model) | vars(strategy.verdicts)

    def models(self, checkpoint: Checkpoint) -> Tensor:
        return self._config.task().vector(checkpoint.model)[None]
