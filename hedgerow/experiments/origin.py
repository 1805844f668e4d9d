"""What a run began from, and so what it may be resumed with."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.errors import HedgerowError
from hedgerow.experiments.config import Config
from hedgerow.experiments.dotted import Keys, flatten
from hedgerow.experiments.keys import resolve
from hedgerow.late import Tensor
from hedgerow.tasks.classifier import Classifier
from hedgerow.tasks.task import Task
from hedgerow.topologies.edges import Edges

_PATHS = ("data.path", "data.test-path", "data.schema-path", "model.path", "topology.path")
FREE_ON_RESUME = {"device", "timeout", "peers.timeout", "peers.leg", *_PATHS}
"""Files may move, since what they hold is compared instead."""


@dataclass(frozen=True)
class Origin:
    keys: Keys
    checksums: dict[str, int]
    """Of what the keys only name."""

    @classmethod
    def of(cls, config: Config, task: Task, edges: Edges | None) -> "Origin":
        tensors = (task.train.inputs, task.train.labels, task.test.inputs, task.test.labels)
        checksums = {
            "data set": _checksum(map(_tensor_checksum, tensors)),
            "split among clients": _checksum(task.shards),
            "model": _model_checksum(task.classifier),
        }
        if edges:
            checksums["graph"] = _checksum([edges.senders, edges.receivers])
        return cls(flatten(config.tables()), checksums)

    def check_same_as(self, first: "Origin") -> None:
        check_same_config(resolve(first.keys), resolve(self.keys))
        for name, checksum in first.checksums.items():
            if self.checksums.get(name) != checksum:
                raise HedgerowError(f"the {name} is not the one that the run began on")


def check_same_config(first: Config, config: Config) -> None:
    was, now = flatten(first.tables()), flatten(config.tables())
    for key in sorted((was.keys() | now.keys()) - FREE_ON_RESUME):
        if was.get(key) != now.get(key):
            raise HedgerowError(f"{key} = {now.get(key)!r}, but the run has {was.get(key)!r}")


def _model_checksum(classifier: Classifier) -> int:
    """Of what a checkpoint relies on and does not hold: the shapes, and the frozen weights."""
    trained = classifier.initial
    shapes = [(name, array.shape, array.dtype.name) for name, array in trained.items()]
    saved = set(map(id, trained.values()))
    frozen = [array for array in classifier.whole(trained).values() if id(array) not in saved]
    return zlib.crc32(repr(shapes).encode(), _checksum(frozen))


@lru_cache(maxsize=4)  # the cells of a sweep share one data set's tensors
def _tensor_checksum(tensor: Tensor) -> int:
    return _checksum([tensor.cpu().numpy()])


def _checksum(arrays: Iterable[ArrayLike]) -> int:
    """A CRC, since it guards against mistakes alone and every run pays for it."""
    checksum = 0
    for array in map(np.ascontiguousarray, arrays):
        checksum = zlib.crc32(array.data, zlib.crc32(repr(array.shape).encode(), checksum))
    return checksum
