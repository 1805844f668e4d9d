"""Gives simulated attackers the honest updates. No strategy takes part in that."""

import copy
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
from flwr.app import ArrayRecord, Message, RecordDict
from torch import Tensor

from hedgerow.attacks.base import Attack, View
from hedgerow.client_app import blocks
from hedgerow.grid import SynchronousGrid
from hedgerow.layout import Layout
from hedgerow.records import from_record, from_tensors
from hedgerow.server_app.grids.blocks import round_of
from hedgerow.strategies.exchange import harvest


class OmniscientGrid(SynchronousGrid):
    """Asks the honest clients first, and tells attackers each one's latest update this round.

    It also keeps the attackers' memory, once for all of them, since hosts keep nothing.
    """

    def __init__(
        self, inner: SynchronousGrid, attack: Attack, attackers: Collection[int], layout: Layout
    ) -> None:
        super().__init__()
        self.memory: Mapping[str, Any] = {}
        self._inner, self._attack, self._attackers, self._layout = inner, attack, attackers, layout
        self._round: object = None
        self._honest: dict[int, Tensor] = {}
        self._examples: dict[int, float] = {}
        self._attacking = 0

    def get_node_ids(self) -> Iterable[int]:
        return self._inner.get_node_ids()

    def exchange(self, messages: list[Message], timeout: float | None) -> list[Message]:
        honest = [m for m in messages if m.metadata.dst_node_id not in self._attackers]
        malicious = [m for m in messages if m.metadata.dst_node_id in self._attackers]
        begins = round_of(messages[0]) != self._round
        if begins:
            self._round, self._honest, self._attacking = round_of(messages[0]), {}, len(malicious)

        replies = self._inner.send_and_receive(honest, timeout=timeout)
        if self._attack.omniscient and (malicious or begins):
            crop = harvest(honest, replies, self._layout, blocks.EXAMPLES)
            self._honest.update(zip(crop.replies, crop.updates, strict=True))
            self._examples = {client: reply.examples for client, reply in crop.replies.items()}
        if begins and self._attack.remembers:
            self.memory = self._attack.observe(self._view(messages[0]))
        if not malicious:
            return replies
        informed = [copy.copy(message) for message in malicious]
        for message, known in zip(informed, self._briefs(malicious, begins), strict=True):
            message.content = RecordDict({**message.content, **known})
        return replies + self._inner.exchange(informed, timeout)

    def _briefs(self, requests: list[Message], begins: bool) -> list[dict[str, ArrayRecord]]:
        """What each attacker is told."""
        leak = {
            "updates": self._updates(),
            "ids": torch.tensor([*self._honest]),
            "attackers": torch.tensor(max(1, self._attacking)),
        }
        known = {blocks.LEAK: from_tensors(leak), blocks.MEMORY: from_tensors(self.memory)}
        return [known] * len(requests)

    def _updates(self) -> Tensor:
        # A sample can hold no honest client. Its attackers then take the honest update as zero.
        return torch.stack([*self._honest.values()] or [torch.zeros(self._layout.size)])

    def _view(self, request: Message) -> View:
        model = from_record(request.content.array_records[blocks.ARRAYS])
        sent = torch.from_numpy(self._layout.flatten(model))[None]
        return View(
            sent,
            sent[:0],
            self._updates(),
            self._attacking,
            [],
            round=round_of(request),
            honest_ids=[*self._honest],
            layout=self._layout,
            memory=self.memory,
        )
