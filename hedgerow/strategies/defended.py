"""The Flower strategy that runs any defence."""

import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result
from torch import Tensor

from hedgerow.defenses.base import Context, Defense, State
from hedgerow.defenses.inbox import Inbox
from hedgerow.errors import ConditionError, HedgerowError, NobodyAdmittedError
from hedgerow.layout import Arrays, Layout
from hedgerow.records import from_record, to_record
from hedgerow.seeds import numpy_generator
from hedgerow.strategies.exchange import Harvest, harvest
from hedgerow.strategies.metrics import Aggregator, aggregate_metrics, median_metrics
from hedgerow.strategies.screening import Reply, screen

# Under "flwr", so that verdicts appear in Flower's own log.
LOGGER = logging.getLogger("flwr.hedgerow")


@dataclass(frozen=True)
class Verdicts:
    """What became of each node asked in one round."""

    admitted: list[int]
    refused: dict[int, str]
    """Everyone left out of the aggregate, with the reason."""
    notes: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    """What the defence measured about the nodes that it examined."""


@dataclass(frozen=True)
class _Round:
    grid: Grid
    config: ConfigRecord
    model: Arrays
    layout: Layout
    asked: list[Message]


class Defended(FedAvg):
    """FedAvg's sampling and messages, with every reply screened and a defence as the aggregator.

    It takes FedAvg's arguments after `defense`, and these by keyword:

    Parameters
    ----------
    probe_timeout
        Seconds to wait for each half of a probe. Defaults to the `timeout` given to `start`,
        or to an hour where only the hooks are called.
    secret
        The key of all sampling and probing. Leave it random unless you need to repeat a
        simulation, and never derive it from anything that real clients receive.
    device
        Where the defence computes.
    """

    def __init__(
        self,
        defense: Defense,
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
        *,
        probe_timeout: float | None = None,
        secret: bytes | None = None,
        device: torch.device | str = "cpu",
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
        self.defense = defense
        self.probe_timeout = probe_timeout
        self.secret = secret or secrets.token_bytes(32)
        self.device = torch.device(device)
        self.state: State = {}
        self.verdicts = Verdicts([], {})
        """Those of the latest round."""
        self.revealed: Collection[int] | None = None
        """The attackers, which a simulation sets for an oracle."""
        self._round_timeout = 3600.0
        self._round: _Round | None = None
        self._evaluating: list[Message] = []

    def summary(self) -> None:
        LOGGER.info("\t├──> Defence: %s %s", self.defense.name, self.defense)
        super().summary()

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        *args: Any,
        **kwargs: Any,
    ) -> Result:
        """Run Flower's own loop, but raise `NobodyAdmittedError` if no round gave a model."""
        self._round_timeout = timeout or self._round_timeout
        self.state = {}  # a new run counts its rounds from one again
        result = super().start(grid, initial_arrays, num_rounds, timeout, *args, **kwargs)
        if num_rounds and self.fraction_train and not result.arrays:
            raise NobodyAdmittedError(
                f"no round admitted anyone: {describe(self.verdicts.refused)}"
            )
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        model = from_record(arrays)
        layout = Layout.of(model)
        if not layout.size:
            raise HedgerowError("the global model has no floating-point weights to defend")
        config["server-round"] = server_round
        nodes = self._sample(grid, server_round) if self.fraction_train else []
        asked = [self._request(node, arrays, config) for node in nodes]
        self._round = _Round(grid, config, model, layout, asked)
        return asked

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if self._round is None:
            raise HedgerowError("call configure_train first: replies are checked against it")
        if not self._round.asked:
            return None, None
        crop = harvest(self._round.asked, replies, self._round.layout, self.weighted_by_key)
        model, self.verdicts = self._defend(server_round, self._round, crop)
        admitted, refused = self.verdicts.admitted, self.verdicts.refused
        if not admitted:
            LOGGER.error("NOBODY WAS ADMITTED, so the model stays as it was: %s", describe(refused))
        elif refused:
            LOGGER.warning("Refused %s", describe(refused))
        metrics = aggregate_metrics(
            [crop.replies[node] for node in admitted],
            self.weighted_by_key,
            self.train_metrics_aggr_fn,
        )
        metrics.update({"num-admitted": len(admitted), "num-refused": len(refused)})
        return (to_record(model) if model else None), metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self._evaluating = list(super().configure_evaluate(server_round, arrays, config, grid))
        return self._evaluating

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        valid, dropped = screen(self._evaluating, replies, None, self.weighted_by_key)
        if dropped:
            LOGGER.warning("Dropped from evaluation: %s", describe(dropped))
        # Attackers that outnumber the honest clients would own even a median.
        trusted = [reply for node, reply in valid.items() if node not in self.verdicts.refused]
        if not trusted:
            return None
        return aggregate_metrics(trusted, self.weighted_by_key, self.evaluate_metrics_aggr_fn)

    def _sample(self, grid: Grid, server_round: int) -> list[int]:
        """Sample as FedAvg does, but from the secret instead of the global generator."""
        needed = max(self.min_available_nodes, self.min_train_nodes)
        while len(nodes := sorted(grid.get_node_ids())) < needed:
            LOGGER.info("Waiting for nodes: %d connected, %d needed", len(nodes), needed)
            time.sleep(1)
        order = numpy_generator(self.secret, "sample", server_round).permutation(len(nodes))
        return [nodes[index] for index in sorted(order[: self.sample_size(len(nodes))])]

    def sample_size(self, nodes: int) -> int:
        return max(int(nodes * self.fraction_train), self.min_train_nodes)

    def _request(self, node: int, arrays: ArrayRecord, config: ConfigRecord) -> Message:
        content = RecordDict({self.arrayrecord_key: arrays, self.configrecord_key: config})
        return Message(content, node, MessageType.TRAIN)

    def _defend(self, number: int, now: _Round, crop: Harvest) -> tuple[Arrays | None, Verdicts]:
        nodes = list(crop.replies)

        def nobody(reason: str) -> tuple[None, Verdicts]:
            return None, Verdicts([], crop.dropped | dict.fromkeys(nodes, reason))

        if not nodes:
            return nobody("")
        reference = torch.from_numpy(now.layout.flatten(now.model)).to(self.device)
        examples = [reply.examples for reply in crop.replies.values()]
        inbox = Inbox.at_server(crop.updates.to(self.device), nodes, examples)
        context = Context(
            number, reference, now.layout, self.secret, partial(self._ask, now), self.state
        )
        hostile = [node in (self.revealed or ()) for node in nodes]
        if self.revealed is not None and self.defense.is_told_attackers:
            context = replace(context, revealed=inbox.heard.new_tensor([hostile]))
        try:
            self.defense.check(len(nodes), sum(hostile))
        except ConditionError as error:
            return nobody(f"round skipped: {error}")
        outcome = self.defense(inbox, context)
        self.state = outcome.state

        refused = dict(crop.dropped)
        for reason, places in outcome.refused.items():
            refused.update(
                {nodes[place]: reason for place in places[0].nonzero().flatten().tolist()}
            )
        admitted = [node for node in nodes if node not in refused]
        verdicts = Verdicts(admitted, dict(sorted(refused.items())), outcome.notes)
        if not admitted:
            return None, verdicts
        buffers = _median_buffers(now.layout, [crop.replies[node] for node in admitted])
        model = now.layout.unflatten((reference + outcome.aggregate[0]).cpu().numpy(), buffers)
        if not all(np.isfinite(array).all() for array in model.values()):
            return nobody("round skipped: the aggregate is not finite")
        return model, verdicts

    def _ask(self, now: _Round, nodes: Sequence[int], models: Tensor) -> tuple[Tensor, list[bool]]:
        """Send each node its own model in an ordinary training message."""
        asked = [
            self._request(node, to_record(now.layout.unflatten(vector, now.model)), now.config)
            for node, vector in zip(nodes, models.cpu().numpy(), strict=True)
        ]
        timeout = self.probe_timeout or self._round_timeout
        replies = now.grid.send_and_receive(asked, timeout=timeout) if asked else []
        crop = harvest(asked, replies, now.layout, self.weighted_by_key)
        answered = [node in crop.replies for node in nodes]
        if list(crop.replies) == list(nodes):
            return crop.updates.to(models.device), answered
        updates = torch.zeros_like(models)
        rows = {node: row for row, node in enumerate(nodes)}
        updates[[rows[node] for node in crop.replies]] = crop.updates.to(models.device)
        return updates, answered


def describe(refused: Mapping[int, str]) -> str:
    """Name the refused nodes on one line, grouped by reason."""
    groups = defaultdict(list)
    for node, reason in refused.items():
        groups[reason].append(str(node))
    return "; ".join(f"{', '.join(nodes)} ({reason})" for reason, nodes in groups.items())


def _median_buffers(layout: Layout, replies: list[Reply]) -> Arrays:
    """Take the lower median of statistics and counters: a value that some client really holds."""
    middle = (len(replies) - 1) // 2
    return {
        slot.name: np.sort([reply.model[slot.name] for reply in replies], axis=0)[middle]
        for slot in layout.slots
        if not slot.is_weight
    }
