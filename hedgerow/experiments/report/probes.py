"""What SpecShield measured: profiles, clusters, evidence and the size of responses."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from hedgerow.experiments.report import drawing
from hedgerow.experiments.report.content import Chart, Section, Table, wrapped
from hedgerow.experiments.report.drawing import ATTACKER, HONEST, INK, MARKERS, ROLE_COLOURS
from hedgerow.experiments.report.history import History

_MEASURES = ("cosine", "energy", "entropy")
_NOISE = -1
_LOG_SPAN = 30
_MAX_VECTOR_MARKS = 2000

Norms = Mapping[str, Sequence[float]]
"""The norms of responses, by role."""


@dataclass(frozen=True)
class Probe:
    round: int
    client: object
    role: str
    note: Mapping[str, Any]


def probes_of(run: History) -> list[Probe]:
    return [
        Probe(line["round"], run.name(int(client)), run.role(int(client)), note)
        for line in run.lines
        for client, note in line.get("notes", {}).items()
        if "point" in note
    ]


def fullest_round(probes: Sequence[Probe]) -> list[Probe]:
    """The probes of the round that has most, or of the last such round."""
    counts = Counter(probe.round for probe in reversed(probes))
    best = [number for number, _ in counts.most_common(1)]
    return [probe for probe in probes if probe.round in best]


def norms_of(probes: Sequence[Probe]) -> Norms:
    norms = defaultdict(list)
    for probe in probes:
        if probe.note.get("norm") is not None:
            norms[probe.role].append(float(probe.note["norm"]))
    return norms


def responses(run: History) -> Section:
    charts = []
    if probes := probes_of(run):
        sample = fullest_round(probes)
        charts = [
            _profiles(sample),
            clusters(f"Clusters in round {sample[0].round}", sample),
            *([_evidence(probes)] if "evidence" in sample[0].note else []),
            *([violins("Norms of responses", {"": n})] if (n := norms_of(probes)) else []),
        ]
    return Section("Responses to probes", charts=charts)


def clusters(title: str, probes: Sequence[Probe]) -> Chart:
    sizes, groups = Counter(probe.note["cluster"] for probe in probes), defaultdict(list)
    for probe in probes:
        groups[probe.note["cluster"], probe.role, probe.note["passed"]].append(probe.note["point"])

    def draw(axes: Axes) -> None:
        shapes: dict[str, Artist] = {}
        for (cluster, role, passed), points in sorted(groups.items()):
            marker = "*" if cluster == _NOISE else MARKERS[cluster % len(MARKERS)]
            colour = ROLE_COLOURS[role]
            face = colour if passed else "none"
            axes.plot(*np.transpose(points), marker, mec=colour, mfc=face, ms=7, alpha=0.8)
            if cluster < len(MARKERS):
                name = "no cluster" if cluster == _NOISE else f"cluster {cluster}"
                shapes[f"{name} ({sizes[cluster]})"] = drawing.dot(
                    drawing.MUTED, marker, filled=False
                )
        axes.set(xlabel="First principal component", ylabel="Second principal component")
        axes.grid(True)
        drawing.legend(axes, _roles(probes) | shapes)

    rows = (
        (p.round, p.client, p.role, p.note["passed"], p.note["cluster"], *p.note["point"])
        for p in probes
    )
    columns = ("round", "client", "role", "passed", "cluster", "first", "second")
    caption = "A filled mark passed its probe, and a hollow one did not. Equal responses overlap."
    return Chart(Table(title, columns, rows), draw, caption)


def violins(title: str, groups: Mapping[str, Norms]) -> Chart:
    """Draw the norms of each group, one violin for each role."""

    def draw(axes: Axes) -> None:
        handles: dict[str, Artist] = {}
        for place, norms in enumerate(groups.values()):
            for role, values in sorted(norms.items(), reverse=True):
                at = place + {HONEST: -0.2, ATTACKER: 0.2}.get(role, 0)
                if np.ptp(values) > 1e-9 * np.max(np.abs(values)):  # else there is no density
                    parts: Any = axes.violinplot([values], [at], widths=0.36, showextrema=False)
                    parts["bodies"][0].set(color=ROLE_COLOURS[role], alpha=0.45, lw=0)
                axes.vlines(at, *np.percentile(values, [25, 75]), color=INK, lw=1.5)
                axes.plot(at, np.median(values), "o", color=ROLE_COLOURS[role], mec=INK, ms=5)
                handles[role] = drawing.dot(ROLE_COLOURS[role])
        medians = [np.median(values) for norms in groups.values() for values in norms.values()]
        least = min((median for median in medians if median > 0), default=np.inf)
        if axes.dataLim.ymax > _LOG_SPAN * least:  # one attack would flatten all the rest
            axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(least)))
            axes.yaxis.set_major_formatter("{x:g}")
        axes.set_xticks(range(len(groups)), [wrapped(name, 12) for name in groups])
        axes.set(xlim=(-0.6, len(groups) - 0.4), ylabel="Norm of the response")
        axes.tick_params(axis="x", length=0)
        axes.yaxis.grid(True)
        drawing.legend(axes, handles)

    rows = (
        (name, role, len(values), *np.percentile(values, [0, 25, 50, 75, 100]).tolist())
        for name, norms in groups.items()
        for role, values in norms.items()
    )
    columns = ("group", "role", "probes", "least", "q1", "median", "q3", "most")
    caption = "Over every probe. The dot is the median, and the bar spans the quartiles."
    return Chart(Table(title, columns, rows), draw, caption, (max(4.8, 0.95 * len(groups)), 3.3))


def _profiles(probes: Sequence[Probe]) -> Chart:
    features = [_features(probe.note["profile"]) for probe in probes]
    names, values = list(features[0]), np.array([list(one.values()) for one in features], float)
    banded = isinstance(probes[0].note["profile"], dict)

    def draw(axes: Axes) -> None:
        places = np.arange(len(names))
        if banded:
            shown, parts = values, np.split(places, len(_MEASURES))
            axes.set_xticks(places, [name.partition(" ")[2] for name in names], size=8)
            below = axes.secondary_xaxis(-0.09)
            below.set_xticks([part.mean() for part in parts], _MEASURES)
            below.tick_params(length=0)
            below.spines[:].set_visible(False)
        else:
            shown, parts = (values - values.mean(0)) / (values.std(0) + 1e-300), [places]
            drawing.count_along(axes.xaxis, "Feature")
            axes.set_ylabel("Standard deviations from the mean")
        colours = [ROLE_COLOURS[probe.role] for probe in probes]
        for part in parts:
            lines = [np.column_stack([part, row[part]]) for row in shown]
            alpha = float(np.clip(20 / len(probes), 0.1, 0.6))
            heavy = len(probes) * len(parts) > _MAX_VECTOR_MARKS
            axes.add_collection(
                LineCollection(lines, colors=colours, alpha=alpha, rasterized=heavy)
            )
        axes.autoscale()
        axes.yaxis.grid(True)
        drawing.legend(axes, _roles(probes))

    caption = "One line for each client."
    if banded:
        caption += (
            " For each band of its response: the cosine with the direction that undoes "
            "the probe, the share of the energy, and the entropy."
        )
    rows = ((p.client, p.role, *row) for p, row in zip(probes, values.tolist(), strict=True))
    title = f"Profiles in round {probes[0].round}"
    return Chart(Table(title, ("client", "role", *names), rows), draw, caption)


def _features(profile: Mapping[str, Sequence[float]] | Sequence[float]) -> dict[str, float]:
    if not isinstance(profile, Mapping):
        return {f"feature {index}": value for index, value in enumerate(profile)}
    return {
        f"{measure} {band}": values[index]
        for index, measure in enumerate(_MEASURES)
        for band, values in profile.items()
    }


def _evidence(probes: Sequence[Probe]) -> Chart:
    rows = [
        (p.round, p.client, p.role, p.note["passed"], p.note["evidence"], p.note["bar"])
        for p in probes
    ]

    def draw(axes: Axes) -> None:
        marks = defaultdict(list)
        for number, _, role, passed, evidence, _ in rows:
            marks[role, passed].append((number, evidence))
        heavy = len(rows) > _MAX_VECTOR_MARKS
        for (role, passed), points in sorted(marks.items()):
            colour = ROLE_COLOURS[role]
            face = colour if passed else "none"
            axes.plot(*np.transpose(points), "o", mec=colour, mfc=face, ms=4, rasterized=heavy)
        bars = np.transpose(sorted({(number, bar) for number, *_, bar in rows}))
        [bar] = axes.plot(*bars, "_", color=INK, ms=9, rasterized=heavy)
        drawing.count_along(axes.xaxis, "Round")
        axes.set_ylabel("Evidence, in standard deviations")
        axes.yaxis.grid(True)
        drawing.legend(axes, _roles(probes) | {"bars to pass": bar})

    columns = ("round", "client", "role", "passed", "evidence", "bar")
    caption = "A client's bar depends on its cluster, and is lower once it is proven."
    return Chart(Table("Evidence of training", columns, rows), draw, caption)


def _roles(probes: Sequence[Probe]) -> dict[str, Artist]:
    roles = sorted({probe.role for probe in probes}, reverse=True)
    return {role: Line2D([], [], color=ROLE_COLOURS[role], lw=4) for role in roles}
