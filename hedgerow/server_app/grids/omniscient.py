"""Gives simulated attackers the honest updates. No strategy takes part in that."""

import copy
from collections.abc import Collection, Iterable

import numpy as np
import torch
from flwr.app import Message, RecordDict
from torch import Tensor

from hedgerow.client_app import blocks
from hedgerow.layout import Layout
from hedgerow.records import to_record
from hedgerow.server_app.grids.base import SynchronousGrid
from hedgerow.server_app.grids.blocks import round_of
from hedgerow.strategies.exchange import harvest


class OmniscientGrid(SynchronousGrid):
    """Asks the honest clients first, and tells attackers each one's latest update this round."""

    def __init__(self, inner: SynchronousGrid, attackers: Collection[int], layout: Layout) -> None:
        super().__init__()
        self._inner = inner
        self._attackers = attackers
        self._layout = layout
        self._round: object = None
        self._honest: dict[int, Tensor] = {}
        self._attacking = 0

    def get_node_ids(self) -> Iterable[int]:
        return self._inner.get_node_ids()

    def exchange(self, messages: list[Message], timeout: float | None) -> list[Message]:
        honest = [m for m in messages if m.metadata.dst_node_id not in self._attackers]
        malicious = [m for m in messages if m.metadata.dst_node_id in self._attackers]
        if round_of(messages[0]) != self._round:
            self._round, self._honest, self._attacking = round_of(messages[0]), {}, len(malicious)

        replies = self._inner.send_and_receive(honest, timeout=timeout)
        if not malicious:
            return replies
        crop = harvest(honest, replies, self._layout, blocks.EXAMPLES)
        self._honest.update(zip(crop.replies, crop.updates, strict=True))
        # A sample can hold no honest client. Its attackers then take the honest update as zero.
        updates = torch.stack([*self._honest.values()] or [torch.zeros(self._layout.size)])
        leak = to_record({"updates": updates.numpy(), "attackers": np.array(self._attacking)})
        informed = [copy.copy(message) for message in malicious]
        for message in informed:
            message.content = RecordDict({**message.content, blocks.LEAK: leak})
        return replies + self._inner.exchange(informed, timeout)
