"""Gives simulated attackers the honest updates. No strategy takes part in that."""

import copy
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
from flwr.app import ArrayRecord, Message, RecordDict

from hedgerow.attacks.base import Attack, View
from hedgerow.client_app import blocks
from hedgerow.client_app.leak import Leak, read_leak
from hedgerow.grid import SynchronousGrid
from hedgerow.layout import Layout
from hedgerow.records import from_record, from_tensors
from hedgerow.server_app.grids.blocks import round_of
from hedgerow.strategies.exchange import harvest

_NUMBERS_AT_ONCE = 2**23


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
        self._leak = Leak(layout)
        self._examples: dict[int, float] = {}
        self._attacking = 0

    def get_node_ids(self) -> Iterable[int]:
        return self._inner.get_node_ids()

    def exchange(self, messages: list[Message], timeout: float | None) -> list[Message]:
        honest = [m for m in messages if m.metadata.dst_node_id not in self._attackers]
        malicious = [m for m in messages if m.metadata.dst_node_id in self._attackers]
        begins = round_of(messages[0]) != self._round
        if begins:
            self._round, self._attacking = round_of(messages[0]), len(malicious)
            self._leak.clear()

        replies = self._inner.send_and_receive(honest, timeout=timeout)
        if self._attack.omniscient and (malicious or begins):
            self._overhear(honest, replies)
        if begins and self._attack.remembers:
            self.memory = self._attack.observe(self._view(messages[0]))
        if not malicious:
            return replies
        informed = [copy.copy(message) for message in malicious]
        for message, known in zip(informed, self._briefs(malicious, begins), strict=True):
            message.content = RecordDict({**message.content, **known})
        return replies + self._inner.exchange(informed, timeout)

    def _overhear(self, asked: list[Message], replies: list[Message]) -> None:
        """Write the updates into the leak a few at a time, so that it is their only copy."""
        asked = sorted(asked, key=lambda message: message.metadata.dst_node_id)
        answers = {reply.metadata.src_node_id: reply for reply in replies}
        count, self._examples = max(1, _NUMBERS_AT_ONCE // self._layout.size), {}
        for first in range(0, len(asked), count):
            few = asked[first : first + count]
            heard = [answers[c] for m in few if (c := m.metadata.dst_node_id) in answers]
            crop = harvest(few, heard, self._layout, blocks.EXAMPLES)
            for (client, reply), update in zip(crop.replies.items(), crop.updates, strict=True):
                self._leak.write(client, update)
                self._examples[client] = reply.examples

    def _briefs(self, requests: list[Message], begins: bool) -> list[dict[str, ArrayRecord]]:
        """What each attacker is told."""
        leak = self._leak.record(max(1, self._attacking))
        return [{blocks.LEAK: leak, blocks.MEMORY: from_tensors(self.memory)}] * len(requests)

    def _view(self, request: Message) -> View:
        model = from_record(blocks.arrays_in(request.content, blocks.ARRAYS))
        sent = torch.from_numpy(self._layout.flatten(model))[None]
        honest, ids, attackers = read_leak(self._leak.record(self._attacking))
        return View(
            sent,
            sent[:0],
            honest,
            attackers,
            [],
            round=round_of(request),
            honest_ids=ids,
            layout=self._layout,
            memory=self.memory,
        )
