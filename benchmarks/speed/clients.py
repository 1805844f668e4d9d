"""Clients that cost next to nothing, for timing what a strategy does with their replies."""

import time
from math import prod

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import Strategy

from hedgerow.grid import SynchronousGrid
from hedgerow.layout import Arrays, Layout
from hedgerow.records import from_record, to_record


def dense(*shapes: tuple[int, ...]) -> Arrays:
    """A model with arrays of these shapes."""
    generator = np.random.default_rng(0)
    return {
        f"layer{index}": generator.standard_normal(prod(shape), np.float32).reshape(shape) / 10
        for index, shape in enumerate(shapes)
    }


class Clients(SynchronousGrid):
    """Each moves a tenth of the way to a goal of its own. The time that they take is noted."""

    def __init__(self, count: int, start: Arrays) -> None:
        super().__init__()
        self.start, self.layout, self.seconds = start, Layout.of(start), 0.0
        generator = np.random.default_rng(1)
        self.pulls = generator.standard_normal((count, self.layout.size), np.float32)
        self.pulls *= generator.uniform(0.01, 0.02, (count, 1)).astype(np.float32)
        self.pulls += np.float32(0.01)

    def get_node_ids(self) -> range:
        return range(len(self.pulls))

    def train(self, record: ArrayRecord, client: int = 0) -> ArrayRecord:
        model = from_record(record)
        weights = self.layout.flatten(model)
        weights *= 0.9
        weights += self.pulls[client]
        return to_record(self.layout.unflatten(weights, model))

    def exchange(self, messages: list[Message], timeout: float | None) -> list[Message]:
        began = time.perf_counter()
        replies = [
            reply(message, self.train(message.content["arrays"], message.metadata.dst_node_id))
            for message in messages
        ]
        self.seconds += time.perf_counter() - began
        return replies

    def requests(self, strategy: Strategy, number: int = 1) -> list[Message]:
        return list(strategy.configure_train(number, to_record(self.start), ConfigRecord(), self))


def reply(message: Message, arrays: ArrayRecord) -> Message:
    metrics = MetricRecord({"num-examples": 10, "loss": 1 + message.metadata.dst_node_id / 100})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)
