"""The user's own graph."""

from __future__ import annotations

from pathlib import Path

from hedgerow.errors import HedgerowError
from hedgerow.late import nx
from hedgerow.text_tables import read_numbers

MAX_EDGES = 2_000_000


def read_edge_list(path: Path, nodes: int) -> nx.Graph:
    """Read one undirected edge a line, between nodes numbered from 0."""
    lines, edges = read_numbers(path, [2], "two node numbers", MAX_EDGES)
    graph = nx.empty_graph(nodes)
    for line, ends in zip(lines, edges.tolist(), strict=True):
        for end in ends:
            if not (end.is_integer() and 0 <= end < nodes):
                raise HedgerowError(
                    f"{path}, line {line}: there is no node {end:g}; with clients = {nodes}, "
                    f"they are numbered 0 to {nodes - 1}"
                )
        if ends[0] == ends[1]:
            raise HedgerowError(f"{path}, line {line}: node {ends[0]:g} is joined to itself")
        graph.add_edge(*map(int, ends))
    return graph
