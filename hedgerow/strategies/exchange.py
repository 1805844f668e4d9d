"""One training request to some clients, and their replies as updates."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Any, cast

import numpy as np
import torch
from flwr.app import ArrayRecord, Message
from numpy.typing import NDArray
from torch import Tensor

from hedgerow.cores import on_each_core, serial_blas
from hedgerow.layout import Arrays, Layout
from hedgerow.memory import empty_matrix, return_freed_memory
from hedgerow.records import from_record, model_key
from hedgerow.strategies.screening import Reply, screen

_PIECE_NUMBERS = 2**22
_BYTES_BETWEEN_RETURNS = 2**25
_LARGEST = 1e100  # even in float64, rules must be able to square an update


@dataclass(frozen=True)
class Harvest:
    replies: dict[int, Reply]
    """Their models have lost the weights, and hold only statistics and counters."""
    updates: Tensor
    """A row for each of `replies`: its weights less those that it was sent."""
    dropped: dict[int, str]


def handed_over(replies: Iterable[Message]) -> Iterator[Message]:
    """Empty a list as it is read, so that it keeps no reply alive."""
    replies = replies if isinstance(replies, list) else list(replies)
    replies.reverse()
    while replies:
        yield replies.pop()


def harvest(
    asked: Sequence[Message],
    replies: Iterable[Message],
    layout: Layout,
    weight_key: str,
    lengths_only: bool = False,
) -> Harvest:
    """Screen the replies, and let go of each one's weights as soon as they are an update.

    So replies that nobody else holds never make a second copy of the round. With `lengths_only`
    the replies keep their weights, and a row holds just the length of its update.
    """
    valid, dropped = screen(asked, replies, layout, weight_key)
    nodes, starts = list(valid), _models_sent(asked)
    spans = [(slot.name, slot.shape, span) for slot, span in layout.spans.items()]
    updates = (
        np.empty((len(nodes), 1))
        if lengths_only
        else empty_matrix(len(nodes), layout.size, layout.dtype)
    )

    @np.errstate(all="ignore")
    def subtract(rows: range) -> None:
        for row in rows:
            node = nodes[row]
            model, start = valid[node].model, starts[node]
            update = np.empty(layout.size, layout.dtype) if lengths_only else updates[row]
            for name, shape, span in spans:
                np.subtract(
                    model[name], start[name], update[span].reshape(shape), dtype=update.dtype
                )
            if not (length := _length(update)) < _LARGEST:
                dropped[node] = _why_not_finite(model)
            if lengths_only:
                updates[row] = length
            else:
                for name, _, _ in spans:
                    del model[name]

    height = max(1, _PIECE_NUMBERS // layout.size)
    pieces = [range(len(nodes))[first : first + height] for first in range(0, len(nodes), height)]
    every = max(1, _BYTES_BETWEEN_RETURNS // (height * layout.size * layout.dtype.itemsize))
    with serial_blas():
        for done, _ in enumerate(on_each_core(subtract, pieces, torch.device("cpu")), start=1):
            if done % every == 0 and not lengths_only:
                return_freed_memory()

    kept = [row for row, node in enumerate(nodes) if node not in dropped]
    for place, row in enumerate(kept):
        if place != row:
            updates[place] = updates[row]
    return Harvest(
        {nodes[row]: valid[nodes[row]] for row in kept},
        torch.from_numpy(updates[: len(kept)]),
        dict(sorted(dropped.items())),
    )


def _models_sent(asked: Sequence[Message]) -> dict[int, Arrays]:
    """Outside probes everyone is sent the same content, which is read once."""
    contents = {id(message.content): message.content for message in asked}
    records = {key: cast(ArrayRecord, sent[model_key(sent)]) for key, sent in contents.items()}
    models = {key: from_record(r) for key, r in {id(r): r for r in records.values()}.items()}
    return {m.metadata.dst_node_id: models[id(records[id(m.content)])] for m in asked}


def _length(update: NDArray[Any]) -> float:
    """Not finite if any weight is not, so one pass serves as the check of them all."""
    square = update @ update
    return sqrt(square) if square < np.inf else float(np.linalg.norm(update.astype(float)))


def _why_not_finite(model: Arrays) -> str:
    spoiled = (name for name, array in model.items() if not np.isfinite(array).all())
    return next((f"array {name!r} is not finite" for name in spoiled), "its update overflows")
