"""The Flower strategy that runs any defence."""

import time
from collections.abc import Iterable
from typing import Unpack

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from hedgerow.defenses import Defense
from hedgerow.layout import Arrays
from hedgerow.seeds import numpy_generator
from hedgerow.strategies.exchange import Harvest
from hedgerow.strategies.guarded import LOGGER, NOT_FINITE, Guarded, GuardOptions, refusing_all
from hedgerow.strategies.metrics import Aggregator, aggregate_metrics, median_metrics
from hedgerow.strategies.round import Round
from hedgerow.strategies.verdicts import Verdicts


class Defended(Guarded, FedAvg):
    """FedAvg's sampling and messages, with every reply screened and a defence as the aggregator.

    `defense` is a rule or its name. FedAvg's arguments follow, and then `GuardOptions`.
    """

    def __init__(
        self,
        defense: Defense | str,
        fraction_train: float = 1.0,
        fraction_evaluate: float = 1.0,
        min_train_nodes: int = 2,
        min_evaluate_nodes: int = 2,
        min_available_nodes: int = 2,
        weighted_by_key: str = "num-examples",
        arrayrecord_key: str = "arrays",
        configrecord_key: str = "config",
        train_metrics_aggr_fn: Aggregator | None = None,
        evaluate_metrics_aggr_fn: Aggregator | None = None,
        **options: Unpack[GuardOptions],
    ) -> None:
        super().__init__(
            fraction_train,
            fraction_evaluate,
            min_train_nodes,
            min_evaluate_nodes,
            min_available_nodes,
            weighted_by_key,
            arrayrecord_key,
            configrecord_key,
            train_metrics_aggr_fn or median_metrics,
            evaluate_metrics_aggr_fn or median_metrics,
        )
        self._guard(defense, options)

    def summary(self) -> None:
        LOGGER.info("\t├──> Defence: %r", self.defense)
        super().summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        nodes = []
        if self.fraction_train:
            nodes = self._sample(
                grid, self.fraction_train, self.min_train_nodes, ("sample", server_round)
            )
            if not self.history:  # later, nodes that drop out only make a round be skipped
                self.defense.check(len(nodes))
        return self._open(
            arrays, self._requests(nodes, MessageType.TRAIN, server_round, arrays, config), grid
        )

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        nodes = []
        if self.fraction_evaluate:
            nodes = self._sample(
                grid, self.fraction_evaluate, self.min_evaluate_nodes, ("evaluate", server_round)
            )
        self._evaluating = self._requests(nodes, MessageType.EVALUATE, server_round, arrays, config)
        return self._evaluating

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        valid = self._evaluations(replies).values()
        return (
            aggregate_metrics(valid, self.weighted_by_key, self.evaluate_metrics_aggr_fn)
            if valid
            else None
        )

    def _conclude(
        self, number: int, now: Round, crop: Harvest
    ) -> tuple[Arrays | None, MetricRecord, Verdicts]:
        weights, verdicts = self._defend(number, now, crop)
        if weights is None:
            return None, MetricRecord(), verdicts
        admitted = [crop.replies[node] for node in verdicts.admitted]
        model = now.assemble(weights, admitted)
        if model is None:
            return None, MetricRecord(), refusing_all(crop, NOT_FINITE)
        return (
            model,
            aggregate_metrics(admitted, self.weighted_by_key, self.train_metrics_aggr_fn),
            verdicts,
        )

    def _sample(self, grid: Grid, fraction: float, fewest: int, key: tuple[str, int]) -> list[int]:
        """Sample as FedAvg does, but from the secret instead of the global generator."""
        needed = max(self.min_available_nodes, fewest)
        while len(nodes := sorted(grid.get_node_ids())) < needed:
            LOGGER.info("Waiting for nodes: %d connected, %d needed", len(nodes), needed)
            time.sleep(1)
        order = numpy_generator(self.secret, *key).permutation(len(nodes))
        return [nodes[index] for index in sorted(order[: max(int(len(nodes) * fraction), fewest)])]

    def _requests(
        self, nodes: list[int], kind: str, number: int, arrays: ArrayRecord, config: ConfigRecord
    ) -> list[Message]:
        config["server-round"] = number
        content = RecordDict({self.arrayrecord_key: arrays, self.configrecord_key: config})
        return [Message(content, node, kind) for node in nodes]
