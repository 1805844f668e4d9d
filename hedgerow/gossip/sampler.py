"""Draws every node's batch at once, the same on any host."""

from functools import lru_cache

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
        self._device, sizes = task.device, self._sizes
        # Drawn for all nodes at once, and asked for group by group.
        self._offsets = lru_cache(maxsize=2)(
            lambda key: numpy_generator(seed, *key).integers(sizes)
        )

    def draw(
        self, shards: Indices, size: int, key: tuple[object, ...], fraction: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """Return rows of the training set for each shard, and shares that sum to one over them."""
        counts = np.minimum(size, np.ceil(fraction * self._sizes))
        places = np.arange(int(counts.max()))
        window = (self._offsets(key)[shards, None] + places) % self._sizes[shards, None]
        shares = (places < counts[shards, None]) / counts[shards, None]
        return (
            torch.from_numpy(self._rows[self._starts[shards, None] + window]).to(self._device),
            torch.from_numpy(shares.astype(np.float32)).to(self._device),
        )
