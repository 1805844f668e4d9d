"""One round as the server sent it out, and all that a defence may ask of it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.serverapp import Grid
from torch import Tensor

from hedgerow.layout import Arrays, Layout
from hedgerow.records import from_record, model_key, to_record
from hedgerow.strategies.exchange import handed_over, harvest
from hedgerow.strategies.screening import Reply

TrainTrusted = Callable[[ArrayRecord], ArrayRecord]
EvaluateTrusted = Callable[[ArrayRecord], tuple[float, float]]


@dataclass(frozen=True)
class Round:
    grid: Grid
    model: Arrays
    layout: Layout
    asked: list[Message]
    weight_key: str
    timeout: float

    def record(self, vector: Tensor) -> ArrayRecord:
        """The global model with these weights."""
        return to_record(self.layout.unflatten(vector.cpu().numpy(), self.model))

    def ask(self, nodes: Sequence[int], models: Iterable[Tensor]) -> tuple[Tensor, list[bool]]:
        """Send each node its training message again, with another model in it."""
        originals = {message.metadata.dst_node_id: message for message in self.asked}
        asked, device = [], torch.device("cpu")
        for node, vector in zip(nodes, models, strict=True):
            original, device = originals.get(node, self.asked[0]), vector.device
            content = RecordDict(
                {**original.content, model_key(original.content): self.record(vector)}
            )
            metadata = original.metadata
            asked.append(Message(content, node, metadata.message_type, group_id=metadata.group_id))
        replies = [*self.grid.send_and_receive(asked, timeout=self.timeout)] if asked else []
        crop = harvest(asked, handed_over(replies), self.layout, self.weight_key)
        answered = [node in crop.replies for node in nodes]
        if list(crop.replies) == list(nodes):
            return crop.updates.to(device), answered
        updates = crop.updates.new_zeros(len(nodes), self.layout.size)
        rows = {node: row for row, node in enumerate(nodes)}
        updates[[rows[node] for node in crop.replies]] = crop.updates
        return updates.to(device), answered

    def trusted_update(self, train: TrainTrusted, reference: Tensor) -> Tensor:
        trained = self.layout.flatten(from_record(train(to_record(self.model))))
        return torch.from_numpy(trained).to(reference) - reference

    def assemble(self, vector: Tensor, admitted: list[Reply]) -> Arrays | None:
        """Return the next global model, unless it is not finite.

        Statistics and counters take the lower median: a value that some client really holds.
        """
        middle = (len(admitted) - 1) // 2
        buffers = {
            slot.name: np.sort([reply.model[slot.name] for reply in admitted], axis=0)[middle, ...]
            for slot in self.layout.slots
            if not (slot.is_weight or slot.is_mask)
        }
        model = self.layout.unflatten(vector.cpu().numpy(), {**self.model, **buffers})
        return (
            model
            if all(np.isfinite(model[slot.name]).all() for slot in self.layout.spans)
            else None
        )
