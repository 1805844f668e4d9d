"""A central run's real sites, each with data of its own."""

import secrets
from collections.abc import Mapping
from typing import Any

from flwr.app import ConfigRecord, Message, MessageType
from flwr.serverapp import Grid

from hedgerow.errors import HedgerowError, quote
from hedgerow.experiments.config import CentralConfig, Config
from hedgerow.grid import SynchronousGrid
from hedgerow.layout import Arrays
from hedgerow.records import to_record
from hedgerow.server_app.central import guard_options
from hedgerow.server_app.sites import Sites
from hedgerow.strategies.attributed import answering
from hedgerow.strategies.defended import Defended

_PATIENCE_SECONDS = 600
_TRIES = 3


def has_test_set(config: Config) -> bool:
    return bool(config.data.path or config.data.test_path)


class SiteGrid(SynchronousGrid):
    """Its node ids are client ids. It stands still without a majority, who alone could be liars."""

    def __init__(self, sites: Sites, timeout: float) -> None:
        super().__init__()
        self._sites, self._patience = sites, max(timeout, _PATIENCE_SECONDS)
        self._timeout = timeout

    def get_node_ids(self) -> list[int]:
        return self._sites.await_majority(self._patience)

    def exchange(self, messages: list[Message], timeout: float | None) -> list[Message]:
        asked = {message.metadata.dst_node_id: message for message in messages}
        kind, replies = messages[0].metadata.message_type, dict[int, Message]()
        for _ in range(_TRIES):
            answered = {client for client, reply in replies.items() if reply.has_content()}
            contents = {client: asked[client].content for client in asked.keys() - answered}
            replies |= self._sites.ask(kind, contents, timeout or self._timeout)
            failed = {c: r.error.reason for c, r in replies.items() if r.has_error()}
            idle = failed.keys() if kind == MessageType.TRAIN else set[int]()
            if len(set(self._sites.available()) - idle) >= self._sites.majority():
                return [answering(asked[client], reply) for client, reply in replies.items()]
            self.get_node_ids()
        causes = [f"{self._sites.names[c]}: {quote(why)}" for c, why in sorted(failed.items())]
        cause = "; ".join(causes[:3]) or "is timeout too short for their work?"
        raise HedgerowError(f"no majority of the sites does its work: {cause}")


class Deployed:
    def __init__(self, sites: Sites, config: CentralConfig) -> None:
        self._sites, self._config, self._task = sites, config, config.task()
        self.grid: Grid = SiteGrid(sites, config.timeout)
        self.memory: Mapping[str, Any] = {}
        self.strategy = Defended(
            config.defense,
            fraction_train=config.participation,
            min_train_nodes=1,
            min_evaluate_nodes=1,
            min_available_nodes=1,
            **guard_options(config),
        )
        if config.defense.is_told_attackers:
            self.strategy.revealed = config.attackers()

    def begin(self) -> tuple[Arrays, bytes]:
        return self._task.initial, secrets.token_bytes(32)

    def score(self, model: Arrays) -> dict[str, Any]:
        if has_test_set(self._config):
            scores = {**self._task.score(model), "evaluation": "server"}
        else:
            scores = {**self._ask_for_scores(model), "evaluation": "sites"}
        absent = self._sites.members().keys() - self._sites.available()
        return scores | {"absent": sorted(absent)}

    def _ask_for_scores(self, model: Arrays) -> dict[str, float | None]:
        """The medians of what the sites find on the examples that they hold out."""
        number = self.strategy.rounds_done
        asked = self.strategy.configure_evaluate(
            number, to_record(model), ConfigRecord(), self.grid
        )
        replies = self.grid.send_and_receive(asked, timeout=self._config.timeout)
        medians = dict(self.strategy.aggregate_evaluate(number, replies) or {})
        return {
            name: value if isinstance(value := medians.get(name), float) else None
            for name in ("accuracy", "loss")
        }
