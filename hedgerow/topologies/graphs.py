"""The graphs that nodes gossip over."""

from __future__ import annotations

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt, field_validator, model_validator

from hedgerow.errors import HedgerowError, named
from hedgerow.late import nx
from hedgerow.seeds import derive_seed
from hedgerow.settings import Settings, UserPath
from hedgerow.topologies.edge_list import MAX_EDGES, read_edge_list

_DRAWS = 100


class TopologySettings(Settings):
    name: str = "erdos-renyi"
    p: float = Field(0.7, gt=0, le=1)
    degree: PositiveInt = 4
    rewire: float = Field(0.1, ge=0, le=1)
    path: UserPath | None = None
    weights: Literal["metropolis", "uniform", "data-size"] = "metropolis"

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        named("topology.name", name, TOPOLOGIES)
        return name

    @model_validator(mode="after")
    def _path_goes_with_edge_list(self) -> TopologySettings:
        if (self.name == "edge-list") != (self.path is not None):
            raise HedgerowError('topology.path and topology.name = "edge-list" go together')
        return self

    def draw(self, nodes: int, honest: Collection[int], seed: int) -> nx.Graph:
        """Return a graph in which the honest nodes are connected without the attackers."""
        random = self.name in ("erdos-renyi", "k-regular", "small-world")
        for attempt in range(_DRAWS if random else 1):
            graph = TOPOLOGIES[self.name](self, nodes, derive_seed(seed, "topology", attempt))
            parts = nx.number_connected_components(graph.subgraph(honest))
            if parts == 1:
                return graph
        if random:
            raise HedgerowError(
                f"the honest nodes fall apart in each of {_DRAWS} draws of the {self.name} graph: "
                "make it denser, or use fewer attackers"
            )
        apart = min(nx.connected_components(graph.subgraph(honest)), key=len)
        raise HedgerowError(
            f"the honest nodes fall into {parts} parts on the {self.name} graph, one of them with "
            f"node {min(apart)}: join them, lower attack.fraction, or choose attack.nodes"
        )


def _check_size(edges: float) -> None:
    if edges > MAX_EDGES:
        raise HedgerowError(
            f"this graph would have {edges:.0f} edges, and the limit is {MAX_EDGES}"
        )


def _erdos_renyi(settings: TopologySettings, nodes: int, seed: int) -> nx.Graph:
    _check_size(settings.p * nodes * (nodes - 1) / 2)
    return nx.fast_gnp_random_graph(nodes, settings.p, seed)


def _complete(settings: TopologySettings, nodes: int, seed: int) -> nx.Graph:
    _check_size(nodes * (nodes - 1) / 2)
    return nx.complete_graph(nodes)


def _regular(settings: TopologySettings, nodes: int, seed: int) -> nx.Graph:
    if settings.degree >= nodes or settings.degree * nodes % 2:
        raise HedgerowError("k-regular needs topology.degree < clients, and one of the two even")
    _check_size(settings.degree * nodes / 2)
    return nx.random_regular_graph(settings.degree, nodes, seed)


def _small_world(settings: TopologySettings, nodes: int, seed: int) -> nx.Graph:
    if settings.degree >= nodes or settings.degree % 2:
        raise HedgerowError("small-world needs an even topology.degree < clients")
    _check_size(settings.degree * nodes / 2)
    return nx.watts_strogatz_graph(nodes, settings.degree, settings.rewire, seed)


TOPOLOGIES: dict[str, Callable[[TopologySettings, int, int], nx.Graph]] = {
    "erdos-renyi": _erdos_renyi,
    "ring": lambda settings, nodes, seed: nx.cycle_graph(nodes),
    "line": lambda settings, nodes, seed: nx.path_graph(nodes),
    "complete": _complete,
    "k-regular": _regular,
    "small-world": _small_world,
    "edge-list": lambda settings, nodes, seed: read_edge_list(Path(str(settings.path)), nodes),
}
