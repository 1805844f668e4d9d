"""Guards a strategy that trusts its replies."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from numpy.typing import NDArray
from torch import Tensor

from hedgerow.defenses import Context, Defense, Inbox, Outcome
from hedgerow.defenses.geometry import oversized
from hedgerow.errors import HedgerowError
from hedgerow.layout import Arrays
from hedgerow.records import from_record, model_key, to_record
from hedgerow.strategies.exchange import Harvest, handed_over
from hedgerow.strategies.guarded import NOT_FINITE, Guarded, GuardOptions, refusing_all
from hedgerow.strategies.learned import state_of
from hedgerow.strategies.metrics import aggregate_metrics, median_metrics, tamed_metrics
from hedgerow.strategies.privacy import (
    NORM_BIT,
    UNSOUND,
    ClientSide,
    Private,
    averages,
    bounded_models,
)
from hedgerow.strategies.round import Round
from hedgerow.strategies.screening import Reply
from hedgerow.strategies.verdicts import Verdicts


class _SizeLimit(Defense):
    """Refuses only gross updates, and leaves the aggregate to the strategy inside."""

    name = "size-limit"
    multiple: float
    """Of the usual size."""

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        gross = oversized(inbox.norms(), self.multiple)
        reason = f"an update over {self.multiple:g} times the usual size"
        return Outcome(torch.zeros_like(inbox.updates[:1]), {reason: gross[None]})


class Screened(Guarded):
    """Hands `strategy` only well-formed replies, in node order, and keeps its model finite.

    No update may exceed `limit` times the usual size, and no example count counts for more than
    `limit` times the usual one. That stops accidents and crude attacks. For the rest give a
    `defense`: the strategy then gets that rule's aggregate as its one reply.
    """

    def __init__(
        self,
        strategy: Strategy,
        defense: Defense | str | None = None,
        *,
        limit: float = 20.0,
        **options: Unpack[GuardOptions],
    ) -> None:
        self.strategy = strategy
        layers = [strategy]
        while isinstance(inner := getattr(layers[-1], "strategy", None), Strategy):
            layers.append(inner)
        self.weighted_by_key = getattr(layers[-1], "weighted_by_key", "num-examples")
        self._private = next((layer for layer in layers if isinstance(layer, Private)), None)
        robust = defense or any(isinstance(layer, Guarded) for layer in layers)
        if self._private and (robust or not averages(layers[-1])):
            raise HedgerowError(UNSOUND)
        if defense is None and options.get("steps"):
            raise HedgerowError("steps come before a defence: give one, such as 'fedavg'")
        if isinstance(strategy, Guarded) and (defense or options):
            raise HedgerowError(
                f"{type(strategy).__name__} has its own defence: give it the options"
            )
        self._limit, self._aggregates = limit, defense is not None
        self._lengths_only = defense is None and not self._private
        self._guard(defense or _SizeLimit(multiple=limit), options)
        self._inside = state_of(strategy)
        self._kind += "".join(f" around {type(layer).__name__}" for layer in layers)

    @property
    def _aggregates_as_shipped(self) -> bool:
        inside = not isinstance(self.strategy, Guarded) or self.strategy._aggregates_as_shipped
        return inside and super()._aggregates_as_shipped

    def begin_run(self) -> int:
        if isinstance(self.strategy, Guarded):
            self.strategy.begin_run()
        return super().begin_run()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "inside": dict(self._inside.state_dict())}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._inside.load_state_dict(state["inside"])

    def summary(self) -> None:
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        if isinstance(self.strategy, Guarded):
            self.strategy._timeout = self._timeout  # its own `start` is never called
        asked = list(self.strategy.configure_train(server_round, arrays, config, grid))
        self._open(arrays, asked, grid)
        assert self._round
        if self._private and (
            buffers := [s.name for s in self._round.layout.slots if not s.is_weight]
        ):
            raise HedgerowError(
                f"{buffers[0]!r} is a statistic or counter, which would be released without noise: "
                "leave such arrays out of a private model"
            )
        if asked and not self.history:
            self.defense.check(len(asked))
        return asked

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if not isinstance(self.strategy, Guarded):
            return super().aggregate_train(server_round, replies)
        # Ours screen already, and a limit set by the majority would undo SpecShield.
        if self._owns_replies:
            replies = handed_over(replies)
        result = self.strategy.aggregate_train(server_round, replies)
        self.verdicts, self.history = self.strategy.verdicts, self.strategy.history
        return result

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self._evaluating = list(
            self.strategy.configure_evaluate(server_round, arrays, config, grid)
        )
        return self._evaluating

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        if isinstance(self.strategy, Guarded):
            return self.strategy.aggregate_evaluate(server_round, replies)
        asked = {message.metadata.dst_node_id: message for message in self._evaluating}
        tamed = tamed_metrics(self._evaluations(replies), self.weighted_by_key, self._limit)
        clean = [
            Message(RecordDict({"metrics": m}), reply_to=asked[node]) for node, m in tamed.items()
        ]
        return self.strategy.aggregate_evaluate(server_round, clean)

    def _conclude(
        self, number: int, now: Round, crop: Harvest
    ) -> tuple[Arrays | None, MetricRecord, Verdicts]:
        if self._private:  # no client's data may decide another's fate
            weights, verdicts = None, Verdicts(list(crop.replies), crop.dropped)
        else:
            weights, verdicts = self._defend(number, now, crop)
        if not verdicts.admitted:
            return None, MetricRecord(), verdicts
        clean = self._clean_replies(now, crop, verdicts, weights)
        with np.errstate(over="ignore"):  # the result is checked below
            arrays, metrics = self.strategy.aggregate_train(number, clean)
        if arrays is None:
            return (
                None,
                metrics or MetricRecord(),
                refusing_all(crop, "round skipped by the strategy"),
            )
        with np.errstate(over="ignore"):
            weights = torch.from_numpy(now.layout.flatten(from_record(arrays)))
        model = now.assemble(weights, [crop.replies[node] for node in verdicts.admitted])
        return (
            model,
            metrics or MetricRecord(),
            verdicts if model else refusing_all(crop, NOT_FINITE),
        )

    def _clean_replies(
        self, now: Round, crop: Harvest, verdicts: Verdicts, weights: Tensor | None
    ) -> list[Message]:
        admitted = {node: crop.replies[node] for node in verdicts.admitted}
        key, first = self.weighted_by_key, verdicts.admitted[0]
        if self._aggregates and weights is not None:
            models = {first: now.layout.unflatten(weights.cpu().numpy(), now.model)}
            metrics = {first: aggregate_metrics(admitted.values(), key, median_metrics)}
            metrics[first][key] = 1
        else:
            models = (
                bounded_models(self._private, now, crop)
                if self._private
                else _weights_of(admitted, now)
            )
            metrics = tamed_metrics(admitted, key, self._limit)
        if self._private:
            # The noise is sized for an equal share of everyone asked.
            metrics = {n: MetricRecord({**metrics.get(n, metrics[first]), key: 1}) for n in models}
            for node, record in metrics.items() if isinstance(self._private, ClientSide) else ():
                record[NORM_BIT] = int(
                    node in admitted and admitted[node].metrics.get(NORM_BIT) == 1
                )
        asked = {message.metadata.dst_node_id: message for message in now.asked}
        return [
            Message(
                RecordDict(
                    {
                        model_key(asked[node].content): to_record(models[node]),
                        "metrics": metrics[node],
                    }
                ),
                reply_to=asked[node],
            )
            for node in sorted(models)
        ]


def _weights_of(replies: Mapping[int, Reply], now: Round) -> dict[int, dict[str, NDArray[Any]]]:
    """Statistics and counters go in unchanged, or a server optimiser would move them."""
    names = [slot.name for slot in now.layout.spans]
    return {
        node: {**now.model, **{name: reply.model[name] for name in names}}
        for node, reply in replies.items()
    }
