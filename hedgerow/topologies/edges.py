"""A graph as arrays of directed edges, with their mixing weights."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Edges:
    """Sorted by receiver. Each node's first edge comes from itself, and its weights sum to one."""

    senders: Indices
    receivers: Indices
    weights: NDArray[np.float64]

    @classmethod
    def of(
        cls, graph: Mapping[int, Iterable[int]], rule: str, data_sizes: NDArray[np.float64]
    ) -> "Edges":
        pairs = [(n, m) for n in sorted(graph) for m in (n, *sorted(set(graph[n]) - {n}))]
        receivers, senders = np.array(pairs, np.int64).T.copy()
        if rule == "metropolis":
            places = np.bincount(receivers)
            weights = (senders != receivers) / np.maximum(places[senders], places[receivers])
            weights[senders == receivers] = 1 - np.bincount(receivers, weights)
        else:
            shares = data_sizes[senders] if rule == "data-size" else np.ones(len(senders))
            weights = shares / np.bincount(receivers, shares)[receivers]
        return cls(senders, receivers, weights)

    @cached_property
    def places(self) -> Indices:
        """How many edges reach each node: its degree, and one."""
        return np.bincount(self.receivers)

    @cached_property
    def own(self) -> Indices:
        """Each node's edge to itself."""
        return np.flatnonzero(self.senders == self.receivers)
