"""A sweep's scores as lines: by round, and against a numeric axis."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from math import nan
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hedgerow.experiments.report import drawing
from hedgerow.experiments.report.content import Chart, Table, titled, wrapped
from hedgerow.experiments.report.drawing import Series
from hedgerow.experiments.report.metrics import ACCURACY, Metric
from hedgerow.experiments.report.panels import Panels, panels
from hedgerow.experiments.report.study import Setting, Stat

_NOUNS = {
    "attack.fraction": "attacker share",
    "clients": "number of clients",
    "data.beta": "Dirichlet β",
    "defense.epsilon": "probe size ε",
    "shift.q": "budget q",
}
_LOG_SPAN = 30
_TICK_ROOM = 0.1
"""The share of an axis that a label needs."""


def numeric_axes(settings: Sequence[Setting]) -> list[str]:
    values = defaultdict(set)
    for setting in settings:
        for axis, value in setting.labels.items():
            values[axis].add(value)
    return [
        axis
        for axis, found in values.items()
        if len(found) > 1 and all(type(value) in (int, float) for value in found)
    ]


def noun(axis: str) -> str:
    return _NOUNS.get(axis, axis)


def curves(settings: Sequence[Setting]) -> list[Chart]:
    found = panels(settings)
    looks, charts = _looks(found), []
    for title, members in found.items():
        series = [
            _series(name + setting.marks, _by_round(setting), looks[name])
            for name, [setting] in members.items()
            if setting.results
        ]
        if series:
            table = _table(titled("Accuracy by round", title), "round", ACCURACY, series)
            draw = partial(drawing.plot_by_round, series, ACCURACY)
            charts.append(Chart(table, draw, _left_out(members)))
    return charts


def trends(settings: Sequence[Setting], axis: str, metric: Metric) -> list[Chart]:
    found = panels([setting for setting in settings if axis in setting.labels], without=axis)
    looks, charts = _looks(found), []
    for title, members in found.items():
        series = []
        for name, points in members.items():
            stats = {point.labels[axis]: point.stat(metric) for point in points}
            marks = "".join(sorted({mark for point in points for mark in point.marks}))
            if any(stats.values()):
                series.append(_series(name + marks, stats, looks[name]))
        if any(len(one.x) > 1 for one in series):
            table = _table(titled(f"{metric.label} by {noun(axis)}", title), axis, metric, series)
            draw = partial(_draw_trend, series, axis, metric)
            charts.append(Chart(table, draw, _left_out(members)))
    return charts


def _by_round(setting: Setting) -> dict[int, Stat]:
    values = defaultdict(list)
    for result in setting.results:
        for number, value in result.curve.items():
            values[number].append(value)
    return {number: Stat.of(seeds) for number, seeds in values.items()}


def _series(label: str, stats: Mapping[Any, Stat | None], look: Mapping[str, Any]) -> Series:
    """A point without a result breaks the line."""
    x = sorted(stats)
    points = [stats[at] or Stat(nan, None) for at in x]
    spreads = [nan if point.spread is None else point.spread for point in points]
    return Series(label, x, [point.mean for point in points], look, spreads)


def _table(title: str, x: str, metric: Metric, series: Sequence[Series]) -> Table:
    rows = (
        (one.label, *point)
        for one in series
        for point in zip(one.x, one.y, one.spread or (), strict=True)
    )
    return Table(title, ("series", x, metric.key, metric.spread_key), rows)


def _looks(found: Panels) -> dict[str, Mapping[str, Any]]:
    """A series looks the same in every chart. The oracle is a yardstick, and is dashed."""
    names = dict.fromkeys(name for members in found.values() for name in members)
    rivals = [name for name in names if name.lower() != "oracle"]
    yardstick = {"color": drawing.INK, "marker": "", "ls": (0, (4, 3)), "zorder": 3}
    return dict.fromkeys(names, yardstick) | {n: drawing.look(i) for i, n in enumerate(rivals)}


def _left_out(members: Mapping[str, Sequence[Setting]]) -> str:
    gaps = [
        f"{name} ({settings[0].gap})"
        for name, settings in members.items()
        if not any(setting.results for setting in settings)
    ]
    return f"No result: {'; '.join(gaps)}." if gaps else ""


def _draw_trend(series: Sequence[Series], axis: str, metric: Metric, axes: Axes) -> None:
    values = sorted({x for one in series for x in one.x})
    is_log = values[0] > 0 and values[-1] >= _LOG_SPAN * values[0]
    if is_log:
        axes.set_xscale("log")
    drawing.plot_series(axes, series, metric, marked=True)
    gaps = np.diff(np.log(values) if is_log else values)
    if gaps.min() >= _TICK_ROOM * gaps.sum():
        axes.set_xticks(values)
    axes.minorticks_off()
    is_share = axis == "attack.fraction"
    axes.xaxis.set_major_formatter(drawing.percent if is_share else "{x:g}")
    label = wrapped(noun(axis), 50, 1)
    axes.set_xlabel(label[0].upper() + label[1:] if axis in _NOUNS else label)
