"""Lets simulated attackers try their updates on a copy of the defence before they send them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from torch import Tensor

from hedgerow.attacks.searched import FIRST_STRENGTH, Searched
from hedgerow.client_app import blocks
from hedgerow.client_app.attackers import claimed_examples
from hedgerow.defenses import Context, Inbox, Outcome
from hedgerow.errors import ConditionError
from hedgerow.experiments.config import CentralConfig
from hedgerow.experiments.side_data import score_on_attackers_data
from hedgerow.grid import SynchronousGrid
from hedgerow.records import from_tensors
from hedgerow.seeds import derive_bytes, torch_generator
from hedgerow.server_app.grids.omniscient import OmniscientGrid
from hedgerow.strategies.exchange import harvest


class RehearsingGrid(OmniscientGrid):
    """The copy has the defence's options and sees the same updates, so it keeps the same state.

    It lacks only the server's secret and trusted set, for which the attackers use their own.
    """

    def __init__(
        self, inner: SynchronousGrid, config: CentralConfig, alias: Callable[[int], int]
    ) -> None:
        super().__init__(inner, config.attack, config.attackers(), config.task().layout)
        self._config, self._alias = config, alias
        self._rule = config.rule().without_probes()
        self._plans: dict[int, Tensor] = {}

    def _briefs(self, requests: list[Message], begins: bool) -> list[dict[str, ArrayRecord]]:
        clients = [request.metadata.dst_node_id for request in requests]
        if begins:
            self._plans = dict(zip(clients, self._plan(requests, clients), strict=True))
        plans = (self._plans.get(client, torch.zeros(self._layout.size)) for client in clients)
        return [{blocks.PLAN: from_tensors({blocks.PLAN: plan})} for plan in plans]

    def _plan(self, requests: list[Message], clients: list[int]) -> Tensor:
        assert isinstance(self._attack, Searched)
        config, view = self._config, self._view(requests[0])
        errand = cache(lambda poisoned: self._errand(requests, poisoned))
        view = replace(
            view,
            sent=view.sent.expand(len(clients), -1),
            generators=[torch_generator(config.seed, view.round, c, "attack") for c in clients],
            train=lambda models, poisoned: errand(poisoned),
        )
        shards = config.task().shards
        claims = {c: claimed_examples(config, c, len(shards[c])) for c in clients}
        examples = self._examples | claims
        order = sorted(examples, key=self._alias)
        pool = torch.zeros(len(order), self._layout.size).to(view.sent)
        for client, update in zip(view.honest_ids, view.honest, strict=False):
            pool[order.index(client)] = update
        hostile = torch.tensor([[client in claims for client in order]])
        stand_in = config.defense.trusted_examples
        context = Context(
            view.round,
            view.sent[0],
            self._layout,
            derive_bytes(32, config.seed, "the attackers' secret"),
            state=self.memory.get("defense", {}),
            connected=lambda: map(self._alias, range(config.clients)),
            trusted=lambda: view.mean,
            evaluate=score_on_attackers_data(config, stand_in) if stand_in else None,
            revealed=hostile if self._rule.is_told_attackers else None,
        )
        inbox = Inbox.at_server(pool, [*map(self._alias, order)], [examples[c] for c in order])

        def rehearse(updates: Tensor) -> Outcome:
            pool[[order.index(client) for client in clients]] = updates
            try:
                self._rule.check(len(order), len(clients))
            except ConditionError:  # the server will skip this round too
                return Outcome(torch.zeros_like(pool[:1]), state=context.state)
            return self._rule(inbox, context)

        plan = self._attack.plan(view, rehearse, self.memory.get("strength", FIRST_STRENGTH))
        self.memory = {"strength": plan.strength, "defense": plan.state}
        return plan.updates

    def _errand(self, requests: list[Message], poisoned: bool) -> Tensor:
        """Have the attackers train, and return their updates."""
        order = {blocks.ERRAND: ConfigRecord({"poisoned": poisoned})}
        asked = [
            Message(RecordDict({**r.content, **order}), r.metadata.dst_node_id, "train")
            for r in requests
        ]
        replies = self._inner.send_and_receive(asked, timeout=self._config.timeout)
        crop = harvest(asked, replies, self._layout, blocks.EXAMPLES)
        found = dict(zip(crop.replies, crop.updates, strict=True))
        nothing = torch.zeros(self._layout.size)  # once the model is wrecked, training diverges
        return torch.stack([found.get(r.metadata.dst_node_id, nothing) for r in requests])
