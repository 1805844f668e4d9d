"""Draws every node's batch at once, the same on any host."""

import numpy as np

from hedgerow.late import Tensor, torch
from hedgerow.seeds import numpy_generator
from hedgerow.tasks.partitions import Indices
from hedgerow.tasks.task import Task


class Sampler:
    """A batch is a window, at a random offset, on a fixed shuffle of the node's shard."""

    def __init__(self, task: Task, seed: int) -> None:
        shuffle = numpy_generator(seed, "shuffle").permutation
        self._rows = np.concatenate([shuffle(shard) for shard in task.shards])
        self._sizes = np.array([len(shard) for shard in task.shards])
        self._starts = self._sizes.cumsum() - self._sizes
        self._seed, self._device = seed, task.device
        self._key: tuple[object, ...] = ()
        self._offsets = np.zeros_like(self._sizes)

    def draw(
        self, shards: Indices, size: int, key: tuple[object, ...], fraction: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """Return rows of the training set for each shard, and shares that sum to one over them."""
        if key != self._key:
            self._key, self._offsets = key, numpy_generator(self._seed, *key).integers(self._sizes)
        counts = np.minimum(size, np.ceil(fraction * self._sizes))
        places = np.arange(int(counts.max()))
        window = (self._offsets[shards, None] + places) % self._sizes[shards, None]
        shares = (places < counts[shards, None]) / counts[shards, None]
        return (
            torch.from_numpy(self._rows[self._starts[shards, None] + window]).to(self._device),
            torch.from_numpy(shares.astype(np.float32)).to(self._device),
        )
