"""Carries a strategy on from its saved round, in loops that always count from round 1."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from hedgerow.errors import HedgerowError
from hedgerow.records import from_record
from hedgerow.settings import absolute

if TYPE_CHECKING:
    from hedgerow.strategies.guarded import Guarded


class Resumable(Strategy):
    """Asks nobody in the rounds that are done, and saves after the training of each other one.

    The last saved round is evaluated again, since the crash may have come before that.
    """

    def __init__(self, strategy: "Guarded", checkpoint: str | Path | None) -> None:
        self.strategy = strategy
        self.done = 0
        self._checkpoint = None if checkpoint is None else absolute(checkpoint)
        self._sent = ArrayRecord()

    @property
    def has_saved_model(self) -> bool:
        return self._checkpoint is not None and self._checkpoint.exists()

    def begin(self, initial: ArrayRecord | None) -> ArrayRecord:
        """Return the model to go on from. `initial` is needed unless one is saved."""
        arrays = initial
        if self._checkpoint and self.has_saved_model:
            arrays = self.strategy.restore(self._checkpoint)
            if initial is not None and _shapes(initial) != _shapes(arrays):
                raise HedgerowError(f"{self._checkpoint} holds a model of another shape")
        assert arrays is not None
        self.done = self.strategy.begin_run()
        if not self.has_saved_model:
            self._save(arrays)  # what cannot be saved should fail before any training
        return arrays

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        def evaluate(number: int, arrays: ArrayRecord) -> MetricRecord | None:
            return evaluate_fn(number, arrays) if evaluate_fn and number >= self.done else None

        arrays = self.begin(initial_arrays)
        if self.done > num_rounds:
            raise HedgerowError(f"num_rounds = {num_rounds}, but {self.done} rounds are done")
        result = super().start(
            grid,
            arrays,
            num_rounds,
            timeout,
            train_config,
            evaluate_config,
            evaluate if evaluate_fn else None,
        )
        if self.done and not result.arrays:
            result.arrays = arrays
        return result

    def summary(self) -> None:
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if server_round <= self.done:
            return []
        self._sent = arrays
        return self.strategy.configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if server_round <= self.done:
            return None, None
        arrays, metrics = self.strategy.aggregate_train(server_round, replies)
        self._save(arrays or self._sent)
        return arrays, metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if server_round < self.done:
            return []
        return self.strategy.configure_evaluate(server_round, arrays, config, grid)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        if server_round < self.done:
            return None
        return self.strategy.aggregate_evaluate(server_round, replies)

    def _save(self, arrays: ArrayRecord) -> None:
        if self._checkpoint:
            self.strategy.save(self._checkpoint, arrays)


def _shapes(record: ArrayRecord) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in from_record(record).items()}
