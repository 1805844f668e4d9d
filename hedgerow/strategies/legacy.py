"""Serves apps that use `server_fn` and `NumPyClient`."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.common import (
    Code,
    EvaluateIns,
    EvaluateRes,
    FitIns,
    FitRes,
    GetParametersIns,
    NDArrays,
    Parameters,
    Scalar,
    parameters_to_ndarrays,
)
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import Strategy as LegacyStrategy

from hedgerow.errors import HedgerowError
from hedgerow.grid import SynchronousGrid
from hedgerow.layout import Layout
from hedgerow.records import from_record, model_key
from hedgerow.seeds import derive_seed
from hedgerow.strategies.guarded import Guarded
from hedgerow.strategies.resumable import Resumable

ConfigFn = Callable[[int], dict[str, Scalar]]
EvaluateFn = Callable[[int, NDArrays, dict[str, Scalar]], tuple[float, dict[str, Scalar]] | None]

_FIRST_MODELS = 9
_FIRST_MODEL_SECONDS = 600.0


def as_legacy(
    strategy: Guarded,
    *,
    initial_parameters: Parameters | None = None,
    evaluate_fn: EvaluateFn | None = None,
    on_fit_config_fn: ConfigFn | None = None,
    on_evaluate_config_fn: ConfigFn | None = None,
    checkpoint: str | Path | None = None,
) -> LegacyStrategy:
    """Return one of our strategies in the form that `ServerAppComponents` takes.

    The keyword arguments are those of the legacy FedAvg, and the `checkpoint` of our `start`.
    Arrays are named by position, from "0".
    """
    if not isinstance(strategy, Guarded):
        raise HedgerowError("as_legacy takes a Hedgerow strategy, such as Screened(FedAvg())")
    return _Adapter(
        strategy,
        initial_parameters,
        evaluate_fn,
        on_fit_config_fn,
        on_evaluate_config_fn,
        checkpoint,
    )


class _ProxyGrid(SynchronousGrid):
    """Shows the legacy server's client proxies as nodes."""

    def __init__(self, manager: ClientManager, weight_key: str) -> None:
        super().__init__()
        self._manager, self._weight_key = manager, weight_key
        self.proxies: dict[int, ClientProxy] = {}

    def get_node_ids(self) -> list[int]:
        connected = {_node(proxy): proxy for proxy in list(self._manager.all().values())}
        self.proxies |= connected
        return list(connected)

    def exchange(self, messages: list[Message], timeout: float | None) -> list[Message]:
        def fit(message: Message) -> Message:
            try:
                proxy = self.proxies[message.metadata.dst_node_id]
                group = int(message.metadata.group_id or 0)
                return self.reply(
                    message, proxy.fit(FitIns(*_instruction(message)), timeout, group)
                )
            except Exception as error:  # a proxy raises whatever went wrong at its client
                return Message(Error(0, str(error)), reply_to=message)

        with ThreadPoolExecutor() as pool:
            return list(pool.map(fit, messages))

    def reply(self, asked: Message, result: FitRes | EvaluateRes) -> Message:
        if result.status.code != Code.OK:
            return Message(Error(0, result.status.message), reply_to=asked)
        reported = {**result.metrics, self._weight_key: result.num_examples}
        content = RecordDict()
        if isinstance(result, FitRes):
            content["arrays"] = _record(result.parameters)
        else:
            reported["loss"] = result.loss
        content["metrics"] = MetricRecord(
            {
                k: v
                for k, v in reported.items()
                if isinstance(v, int | float) and not isinstance(v, bool)
            }
        )
        return Message(content, reply_to=asked)


class _Adapter(LegacyStrategy):
    def __init__(
        self,
        strategy: Guarded,
        initial: Parameters | None,
        evaluate_fn: EvaluateFn | None,
        fit_config: ConfigFn | None,
        evaluate_config: ConfigFn | None,
        checkpoint: str | Path | None,
    ) -> None:
        self.strategy, self._rounds = strategy, Resumable(strategy, checkpoint)
        self._initial, self._evaluate_fn = initial, evaluate_fn
        self._fit_config, self._evaluate_config = fit_config, evaluate_config
        self._asked: list[Message] = []
        self._grid: _ProxyGrid

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
        first = self._initial
        if not (first or self._rounds.has_saved_model):
            first = _typical_first_model(client_manager)
        return _parameters(self._rounds.begin(_record(first) if first else None))

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        asked = self._ask(
            self._rounds.configure_train,
            self._fit_config,
            server_round,
            parameters,
            client_manager,
        )
        return [(proxy, FitIns(*instruction)) for proxy, instruction in asked]

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        asked = self._ask(
            self._rounds.configure_evaluate,
            self._evaluate_config,
            server_round,
            parameters,
            client_manager,
        )
        return [(proxy, EvaluateIns(*instruction)) for proxy, instruction in asked]

    def aggregate_fit(
        self, server_round: int, results: list[tuple[ClientProxy, FitRes]], failures: list[Any]
    ) -> tuple[Parameters | None, dict[str, Scalar]]:
        arrays, metrics = self._rounds.aggregate_train(
            server_round, self._replies(results, failures)
        )
        return (_parameters(arrays) if arrays else None), _scalars(metrics)

    def aggregate_evaluate(
        self, server_round: int, results: list[tuple[ClientProxy, EvaluateRes]], failures: list[Any]
    ) -> tuple[float | None, dict[str, Scalar]]:
        metrics = _scalars(
            self._rounds.aggregate_evaluate(server_round, self._replies(results, failures))
        )
        return (float(metrics.pop("loss")) if "loss" in metrics else None), metrics

    def evaluate(
        self, server_round: int, parameters: Parameters
    ) -> tuple[float, dict[str, Scalar]] | None:
        return (
            self._evaluate_fn(server_round, parameters_to_ndarrays(parameters), {})
            if self._evaluate_fn and server_round >= self._rounds.done
            else None
        )

    def _ask(
        self,
        configure: Callable[..., Iterable[Message]],
        config_fn: ConfigFn | None,
        number: int,
        parameters: Parameters,
        manager: ClientManager,
    ) -> list[tuple[ClientProxy, tuple[Parameters, dict[str, Any]]]]:
        self._grid = _ProxyGrid(manager, self.strategy.weighted_by_key)
        config = ConfigRecord(dict(config_fn(number)) if config_fn else {})
        self._asked = list(configure(number, _record(parameters), config, self._grid))
        for message in self._asked:
            message.metadata.group_id = str(number)  # as the legacy server marks its own messages
        return [(self._grid.proxies[m.metadata.dst_node_id], _instruction(m)) for m in self._asked]

    def _replies(self, results: list[Any], failures: list[Any]) -> list[Message]:
        answered = {
            _node(pair[0]): pair[1] for pair in (*results, *failures) if isinstance(pair, tuple)
        }
        # The legacy server does not say whose exception is whose.
        causes = sorted({str(error) for error in failures if not isinstance(error, tuple)})
        error = Error(0, causes[0] if len(causes) == 1 else "an error or a timeout")
        return [
            self._grid.reply(message, answered[node])
            if (node := message.metadata.dst_node_id) in answered
            else Message(error, reply_to=message)
            for message in self._asked
        ]


def _typical_first_model(manager: ClientManager) -> Parameters:
    """Flower would start from any one client's model. Take usual shapes, and a middling size."""
    manager.wait_for(1, timeout=86_400)
    offers: dict[Layout, list[tuple[float, Parameters]]] = defaultdict(list)
    for proxy in manager.sample(min(_FIRST_MODELS, manager.num_available())):
        with suppress(Exception):  # a client that fails to offer a model has no say
            offer = proxy.get_parameters(GetParametersIns({}), _FIRST_MODEL_SECONDS, 0).parameters
            arrays = from_record(_record(offer))
            layout = Layout.of(arrays)
            if layout.size and not any(np.isnan(array).any() for array in arrays.values()):
                offers[layout].append((np.abs(layout.flatten(arrays)).sum(dtype=float), offer))
    if not offers:
        raise HedgerowError("no client offered a valid first model: give initial_parameters")
    usual = max(offers.values(), key=len)
    usual.sort(key=lambda pair: pair[0])
    return usual[(len(usual) - 1) // 2][1]


def _node(proxy: ClientProxy) -> int:
    return int(proxy.cid) if proxy.cid.isdecimal() else derive_seed(proxy.cid)


def _record(parameters: Parameters) -> ArrayRecord:
    return ArrayRecord(
        {
            str(i): Array("", (), parameters.tensor_type, data)
            for i, data in enumerate(parameters.tensors)
        }
    )


def _parameters(record: ArrayRecord) -> Parameters:
    return Parameters([array.data for array in record.values()], "numpy.ndarray")


def _instruction(message: Message) -> tuple[Parameters, dict[str, Any]]:
    content = message.content
    config = {
        key: value for record in content.config_records.values() for key, value in record.items()
    }
    return _parameters(content.array_records[model_key(content)]), config


def _scalars(metrics: MetricRecord | None) -> dict[str, Scalar]:
    """Legacy metrics hold no lists, so a list becomes its text."""
    return {
        key: str(value) if isinstance(value, list) else value
        for key, value in (metrics or {}).items()
    }
