"""One training request to some clients, and their replies as updates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from flwr.app import ArrayRecord, Message
from torch import Tensor

from hedgerow.layout import Layout
from hedgerow.records import from_record, model_key
from hedgerow.strategies.screening import Reply, screen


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
    updates = np.empty((len(valid), layout.size), layout.dtype)
    kept: dict[int, Reply] = {}
    last_record, start = None, {}
    for node, reply in valid.items():
        record = cast(ArrayRecord, sent[node][model_key(sent[node])])
        if record is not last_record:  # outside probes, everyone is sent the same record
            last_record, start = record, from_record(record)
        row = updates[len(kept)]
        with np.errstate(all="ignore"):
            for slot, span in layout.spans.items():
                update = row[span].reshape(slot.shape)
                np.subtract(reply.model[slot.name], start[slot.name], update, dtype=row.dtype)
        if np.isfinite(row).all():
            kept[node] = reply
        else:
            dropped[node] = "its update overflows"
    return Harvest(kept, torch.from_numpy(updates[: len(kept)]), dropped)
