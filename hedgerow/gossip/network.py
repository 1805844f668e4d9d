"""The graph as each receiver sees it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hedgerow.late import Tensor, torch
from hedgerow.topologies.edges import Edges, Indices

# A group's models, gathered by receiver, hold about so many numbers.
_GROUP_NUMBERS = {"cpu": 2**21, "cuda": 2**27}
_PADDING_RATIO = 2


@dataclass(frozen=True)
class Group:
    """Receivers of like degree, in one padded table. A node's first place is its own."""

    nodes: Indices
    edges: Tensor
    real: Tensor
    weights: Tensor
    hostile: Tensor
    """The places that attackers fill. Only attacks and the labelled oracles may look."""

    @property
    def width(self) -> int:
        return self.edges.shape[1]


@dataclass(frozen=True)
class Network:
    edges: Edges
    honest: Indices
    """In order, so that the i-th holds the i-th shard."""

    @cached_property
    def hostile(self) -> NDArray[np.bool_]:
        """For each edge, whether an attacker sends on it."""
        return ~np.isin(self.edges.senders, self.honest)

    def neighbourhoods(self) -> list[tuple[int, int, int]]:
        """Each honest node, with its degree and the number of attackers next to it."""
        nearby = np.bincount(self.edges.receivers, self.hostile)
        return [(n, int(self.edges.places[n]) - 1, int(nearby[n])) for n in self.honest.tolist()]

    def into(self, nodes: Indices) -> Indices:
        """The edges that reach these nodes."""
        return np.flatnonzero(np.isin(self.edges.receivers, nodes))

    def groups(self, nodes: Iterable[int], model_size: int, device: torch.device) -> list[Group]:
        """Split receivers so that time and memory follow the edges, even beside a hub."""
        # Widths come from the whole graph, so a node's table is the same on any host.
        widths, width = {}, 0
        for places in np.unique(self.edges.places[self.honest])[::-1].tolist():
            width = width if width and places * _PADDING_RATIO >= width else places
            widths[places] = width
        members = defaultdict(list)
        for node in nodes:
            members[widths[self.edges.places[node]]].append(node)
        hostile, groups = self.hostile, []
        for width, alike in members.items():
            most = max(1, _GROUP_NUMBERS[device.type] // (width * model_size))
            for receivers in np.array_split(np.array(alike), -(-len(alike) // most)):
                real = np.arange(width) < self.edges.places[receivers, None]
                ids = self.edges.own[receivers, None] + np.arange(width) * real
                weights = (self.edges.weights[ids] * real).astype(np.float32)
                tables = (
                    torch.from_numpy(t).to(device)
                    for t in (ids, real, weights, hostile[ids] & real)
                )
                groups.append(Group(receivers, *tables))
        return groups
