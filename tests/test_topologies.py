import networkx as nx
import numpy as np
import pytest
import torch

from hedgerow.errors import HedgerowError
from hedgerow.gossip.network import Network
from hedgerow.topologies.edge_list import read_edge_list
from hedgerow.topologies.edges import Edges
from hedgerow.topologies.graphs import TopologySettings


def draw(name, nodes=12, honest=None, seed=0, **options):
    return TopologySettings(name=name, **options).draw(nodes, honest or range(nodes), seed)


def matrix(graph, rule, sizes=None):
    edges = Edges.of(graph, rule, sizes)
    weights = np.zeros((len(graph), len(graph)))
    weights[edges.receivers, edges.senders] = edges.weights
    return weights


def test_shapes():
    degrees = {
        name: sorted(dict(draw(name).degree).values())
        for name in ("ring", "line", "complete", "k-regular")
    }
    assert degrees == {
        "ring": [2] * 12,
        "line": [1, 1] + [2] * 10,
        "complete": [11] * 12,
        "k-regular": [4] * 12,
    }
    assert draw("small-world", rewire=0.5).number_of_edges() == 24
    assert nx.density(draw("erdos-renyi", 100, p=0.3)) == pytest.approx(0.3, abs=0.03)


def test_random_graphs_are_redrawn_until_the_honest_nodes_are_connected():
    for seed in range(20):
        assert nx.is_connected(
            draw("erdos-renyi", honest=range(8), seed=seed, p=0.3).subgraph(range(8))
        )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("erdos-renyi", {"p": 0.001}, "each of 100 draws"),
        ("ring", {"honest": [0, 1, 3, 4]}, "into 2 parts"),
        ("k-regular", {"nodes": 5, "degree": 3}, "even"),
        ("small-world", {"degree": 3}, "even"),
        ("complete", {"nodes": 50_000}, "limit"),
        ("edge-list", {}, "go together"),
    ],
)
def test_impossible_graphs(name, options, message):
    with pytest.raises(HedgerowError, match=message):
        draw(name, **options)


def test_weights():
    line = nx.path_graph(3)
    assert matrix(line, "metropolis") == pytest.approx(
        np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 3
    )
    assert matrix(line, "uniform") == pytest.approx(np.array([[3, 3, 0], [2, 2, 2], [0, 3, 3]]) / 6)
    assert matrix(line, "data-size", np.array([1.0, 3, 6]))[1] == pytest.approx([0.1, 0.3, 0.6])
    metropolis = matrix(draw("erdos-renyi", p=0.4), "metropolis")
    assert metropolis == pytest.approx(metropolis.T)


def test_a_hub_does_not_pad_the_other_nodes_tables():
    network = Network(Edges.of(nx.star_graph(500), "uniform", None), np.arange(501))
    groups = network.groups(range(501), 10, torch.device("cpu"))
    assert sum(group.edges.numel() for group in groups) == len(network.edges.senders)


@pytest.mark.parametrize(
    "text",
    [
        "0 1\n1 2\n",
        "\ufeffMy network\r\n\r\nSource;Target\r\n0;1\r\n;\r\n2;1\r\n1;0",
        '# a comment\n"0", "1",\n1.0,2.0 # another\n',
        "0 1 {}\n1 2 {}\n",
        "from\tto\n0\t1\n1\t2\n",
    ],
)
def test_edge_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "edges").write_bytes(text.encode())
    assert sorted(read_edge_list(tmp_path / "edges", 3).edges) == [(0, 1), (1, 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1\n\n1\n", "line 3: expected two"),
        ("0 1\na b\n", "line 2: expected two"),
        ("o 1\n1 2\n", "line 1: expected two"),
        ("0-1\n1 2\n", "line 1: expected two"),
        ("x 1 2\n1 2\n", "line 1: expected two"),
        ("0;1,0\n1.0;2\n", "line 2: numbers use both"),
        ("#N/A,1\n1,2\n", "line 1: expected two"),
        ("0;1.000\n", "line 1: the mark in '1.000'"),
        ("0 1 0.5\n", "line 1: expected two"),
        ("0 1\n1 3\n", "line 2: there is no node 3"),
        ("0 1.5\n", "line 1: there is no node 1.5"),
        ("0 1\n2 2\n", "line 2: node 2 is joined to itself"),
        ("source target\n", "no rows"),
    ],
)
def test_a_malformed_edge_list_names_its_line(tmp_path, text, message):
    (tmp_path / "edges").write_text(text)
    with pytest.raises(HedgerowError, match=message):
        read_edge_list(tmp_path / "edges", 3)


def test_a_long_edge_list_is_refused_before_the_rest_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("hedgerow.topologies.edge_list.MAX_EDGES", 2)
    (tmp_path / "edges").write_text("0 1\n1 2\n0 2\nnot read\n")
    with pytest.raises(HedgerowError, match="line 3: the limit is 2 rows"):
        read_edge_list(tmp_path / "edges", 3)
