"""One training request to some clients, and their replies as updates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from flwr.app import ArrayRecord, Message
from torch import Tensor

from hedgerow.cores import on_each_core
from hedgerow.layout import Arrays, Layout
from hedgerow.records import from_record, model_key
from hedgerow.strategies.screening import Reply, screen

_PIECE_NUMBERS = 2**20
_LARGEST = 1e100  # even in float64, rules must be able to square an update


@dataclass(frozen=True)
class Harvest:
    replies: dict[int, Reply]
    updates: Tensor
    """A row for each of `replies`: its weights less those that it was sent."""
    dropped: dict[int, str]


def harvest(
    asked: Sequence[Message], replies: Iterable[Message], layout: Layout, weight_key: str
) -> Harvest:
    valid, dropped = screen(asked, replies, layout, weight_key)
    sent = {message.metadata.dst_node_id: message.content for message in asked}
    records = {node: cast(ArrayRecord, sent[node][model_key(sent[node])]) for node in valid}
    # Outside probes, everyone is sent the same record.
    starts = {key: from_record(r) for key, r in {id(r): r for r in records.values()}.items()}
    nodes, updates = list(valid), np.empty((len(valid), layout.size), layout.dtype)

    def subtract(rows: range) -> list[bool]:
        finite = []
        for row in rows:
            model, start = valid[nodes[row]].model, starts[id(records[nodes[row]])]
            with np.errstate(all="ignore"):
                for slot, span in layout.spans.items():
                    update = updates[row, span].reshape(slot.shape)
                    np.subtract(model[slot.name], start[slot.name], update, dtype=updates.dtype)
            finite.append(
                -_LARGEST < float(updates[row].min()) <= float(updates[row].max()) < _LARGEST
            )
        return finite

    height = max(1, _PIECE_NUMBERS // layout.size)
    pieces = [range(len(nodes))[first : first + height] for first in range(0, len(nodes), height)]
    finite = [ok for piece in on_each_core(subtract, pieces, torch.device("cpu")) for ok in piece]
    kept: dict[int, Reply] = {}
    for row, node in enumerate(nodes):
        if not finite[row]:
            dropped[node] = _why_not_finite(valid[node].model)
            continue
        if row != len(kept):
            updates[len(kept)] = updates[row]
        kept[node] = valid[node]
    return Harvest(kept, torch.from_numpy(updates[: len(kept)]), dropped)


def _why_not_finite(model: Arrays) -> str:
    spoiled = (name for name, array in model.items() if not np.isfinite(array).all())
    return next((f"array {name!r} is not finite" for name in spoiled), "its update overflows")
