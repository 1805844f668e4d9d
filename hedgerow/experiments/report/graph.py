"""The graph that a gossip run mixed over."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from hedgerow.errors import HedgerowError
from hedgerow.experiments.report import drawing
from hedgerow.experiments.report.content import Chart, Section, Table, counted
from hedgerow.experiments.report.drawing import ATTACKER, MUTED, ROLE_COLOURS
from hedgerow.experiments.report.history import History
from hedgerow.topologies.edges import Edges

_TITLE = "The gossip graph"
_MAX_NAMED, _MAX_ARRANGED = 40, 200
_MAX_VECTOR_LINKS, _MAX_LINKS = 1000, 5000
_MAX_SIDE = 250


def graph(run: History) -> Section:
    if run.keys.get("mode") != "gossip" or not run.lines:
        return Section(_TITLE)
    stored = run.saved.graph()
    try:
        edges = Edges(**stored) if stored else _redrawn(run)
    except HedgerowError as error:
        return Section(_TITLE, finding=f"The run's folder does not hold its graph, and {error}.")
    about = (
        f"{counted(len(edges.own), 'node')} and "
        f"{counted((len(edges.senders) - len(edges.own)) // 2, 'link')}: "
        f"{run.keys['topology.name']}, with {run.keys['topology.weights']} weights. These are the "
        "weights before a defence refuses or reweighs a neighbour."
    )
    return Section(_TITLE, about, [_links(run, edges), _matrix(edges)])


def _redrawn(run: History) -> Edges:
    """Draw the graph again from the seed, and check it against the log."""
    from hedgerow.topologies.graphs import TopologySettings

    table = {k.partition(".")[2]: v for k, v in run.keys.items() if k.startswith("topology.")}
    topology, nodes = TopologySettings.model_validate(table), run.keys["clients"]
    if topology.weights == "data-size":
        raise HedgerowError("its weights depend on the data")
    if topology.path and not Path(topology.path).is_file():
        raise HedgerowError("its edge list is not on this machine")
    honest = [node for node in range(nodes) if run.role(node) != ATTACKER]
    drawn = topology.draw(nodes, honest, run.keys["seed"])
    edges = Edges.of(drawn, topology.weights, np.ones(nodes))
    judged = np.isin(edges.receivers, honest) & (edges.senders != edges.receivers)
    offered = np.bincount(edges.senders[judged], minlength=nodes) * run.lines[0]["round"]
    if offered.tolist() != [run.lines[0]["offered"].get(str(node), 0) for node in range(nodes)]:
        raise HedgerowError("its settings no longer give the graph that its log shows")
    return edges


def _links(run: History, edges: Edges) -> Chart:
    nodes = len(edges.own)
    roles = np.array([run.role(node) for node in range(nodes)])
    kinds = [role for role in ROLE_COLOURS if role in roles]
    # A link has a weight each way, and is drawn with their mean.
    ends = np.sort([edges.senders, edges.receivers], axis=0)
    codes, link = np.unique(ends[0] * nodes + ends[1], return_inverse=True)
    pairs, weights = np.column_stack(np.divmod(codes, nodes)), np.bincount(link, edges.weights) / 2
    shown = np.flatnonzero(pairs[:, 0] != pairs[:, 1])
    caption = "A thicker link has more weight, and one that touches an attacker has its colour."
    if len(shown) > _MAX_LINKS:
        shown = np.random.default_rng(0).choice(shown, _MAX_LINKS, replace=False)
        caption += f" A random {_MAX_LINKS:,} links are drawn."
    if "names" in run.summary and nodes <= _MAX_NAMED:
        caption += f" Names: {', '.join(f'{node} {run.name(node)}' for node in range(nodes))}."
    pairs, weights = pairs[shown], weights[shown]

    def draw(axes: Axes) -> None:
        places = _places(nodes, pairs)
        hostile = (roles == ATTACKER)[pairs].any(axis=1)
        heavy = len(pairs) > _MAX_VECTOR_LINKS
        crowding = float(np.clip(np.sqrt(60 / len(pairs)), 0.12, 1))
        links = LineCollection(
            list(places[pairs]),
            colors=np.where(hostile, ROLE_COLOURS[ATTACKER], MUTED).tolist(),
            linewidths=2.4 * crowding * weights / weights.max(),
            alpha=0.55 * np.sqrt(crowding),
            rasterized=heavy,
        )
        axes.add_collection(links)
        area = 210 if nodes <= _MAX_NAMED else max(3, 3500 / nodes)
        for role in kinds:
            x, y = places[roles == role].T
            axes.scatter(x, y, area, ROLE_COLOURS[role], lw=0, zorder=3, rasterized=heavy)
        for node, (x, y) in enumerate(places if nodes <= _MAX_NAMED else ()):
            axes.text(x, y, str(node), c="white", size=8, ha="center", va="center_baseline")
        axes.set_aspect("equal", "datalim")
        axes.set_axis_off()
        drawing.legend(axes, {role: drawing.dot(ROLE_COLOURS[role]) for role in kinds})

    names = map(run.name, range(nodes))
    rows = zip(range(nodes), names, roles.tolist(), (edges.places - 1).tolist(), strict=True)
    table = Table("Nodes and links", ("node", "name", "role", "degree"), rows)
    return Chart(table, draw, caption, (4.8, 4))


def _places(nodes: int, pairs: np.ndarray) -> np.ndarray:
    """Arrange a small, sparse and connected graph by its distances, and any other on a circle."""
    if nodes <= _MAX_ARRANGED and len(pairs) < nodes * (nodes - 1) / 4:
        import networkx as nx

        linked = nx.empty_graph(nodes)
        linked.add_edges_from(pairs.tolist())
        if nx.is_connected(linked):
            return np.array(list(nx.kamada_kawai_layout(linked).values()))
    angles = np.linspace(0, 2 * np.pi, nodes, endpoint=False)
    return np.column_stack([np.sin(angles), np.cos(angles)])


def _matrix(edges: Edges) -> Chart:
    nodes = len(edges.own)
    step = -(-nodes // _MAX_SIDE)
    side = -(-nodes // step)

    def draw(axes: Axes) -> None:
        cells = np.full((side, side), np.nan)
        np.fmax.at(cells, (edges.receivers // step, edges.senders // step), edges.weights)
        far = side * step - 0.5
        image = axes.imshow(
            cells, "viridis_r", vmin=0, extent=(-0.5, far, far, -0.5), interpolation="nearest"
        )
        axes.figure.colorbar(image, label="Weight", shrink=0.8)
        axes.spines[:].set_visible(True)
        drawing.count_along(axes.xaxis, "Sender")
        drawing.count_along(axes.yaxis, "Receiver")

    caption = "Each receiver's weights sum to one. White means no link."
    if step > 1:
        caption += f" A square shows the largest weight among {step} senders and {step} receivers."
    rows = zip(map(int, edges.receivers), map(int, edges.senders), edges.weights, strict=True)
    table = Table("Mixing weights", ("receiver", "sender", "weight"), rows)
    return Chart(table, draw, caption, (4.8, 4.18))
