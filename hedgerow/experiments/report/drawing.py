"""The look that all charts share, and their rendering."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from hedgerow.experiments.report.content import Chart, wrapped
from hedgerow.experiments.report.metrics import Metric

INK, MUTED, FAINT = "#1f2a24", "#66716b", "#e9ecea"
# Okabe and Ito's colours, which most colour-blind readers can tell apart, and three of Tol's.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#882255", "#999933", "#332288"),
)
HONEST, ATTACKER, UNKNOWN = "honest", "attacker", "client"
ROLE_COLOURS = {HONEST: COLOURS[0], ATTACKER: COLOURS[1], UNKNOWN: COLOURS[0]}
MARKERS = "osD^vP<>X"

_DASHES = ("-", "--", ":", "-.")
_LETTERS_AN_INCH = 14
_LOG_SPAN = 300
_HUGE = 1e100  # sites may report any loss, and an axis overflows near the largest float
_LINE_INCHES = 0.18
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "hedgerow",
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": FAINT,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
}
# Without dates, the same results give the same bytes.
_UNDATED: Mapping[str, dict[str, Any]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


@dataclass(frozen=True)
class Series:
    label: str
    x: Sequence[float]
    y: Sequence[float]
    look: Mapping[str, Any]
    spread: Sequence[float] | None = None


def render(chart: Chart, formats: Sequence[str]) -> dict[str, bytes]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        if set(formats) == {"svg"}:  # the browser sets its text, and has fonts for every script
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(chart.size, layout="constrained")
        title = wrapped(chart.data.title, int(chart.size[0] * 10.5), lines=4)
        figure.suptitle(title, x=0.015, ha="left", size=10, weight="bold")
        _grow(figure, title.count("\n") + 1)
        chart.draw(figure.add_subplot())
        images = {}
        for kind in formats:
            stream = BytesIO()
            figure.savefig(stream, format=kind, metadata=_UNDATED.get(kind))
            images[kind] = stream.getvalue()
        return images


def look(index: int) -> dict[str, Any]:
    """The colour, marker and dashes of the series with this number."""
    lap, place = divmod(index, len(COLOURS))
    return {"color": COLOURS[place], "marker": MARKERS[place], "ls": _DASHES[lap % len(_DASHES)]}


def plot_series(axes: Axes, series: Sequence[Series], metric: Metric, marked: bool) -> None:
    handles: dict[str, Artist] = {}
    for one in series:
        x, y = np.asarray(one.x, float), np.clip(one.y, -_HUGE, _HUGE)
        plain = {} if marked or len(x) == 1 else {"marker": ""}
        [handles[one.label]] = axes.plot(x, y, lw=1.6, ms=4, **{**one.look, **plain})
        if one.spread is not None:
            spread, colour = np.asarray(one.spread, float), one.look["color"]
            if marked:
                axes.vlines(x, y - spread, y + spread, color=colour, lw=1)
            else:
                axes.fill_between(x, y - spread, y + spread, color=colour, alpha=0.16, lw=0)
    low, high = axes.get_ylim()
    if "accuracy" in metric.key:  # rivals may lie a point apart, so show only the tenths in use
        axes.set_ylim(max(-0.02, np.floor(10 * low) / 10), min(1.02, np.ceil(10 * high) / 10))
    elif metric.is_rate:
        axes.set_ylim(-0.02, 1.02)
    elif axes.dataLim.ymax > _LOG_SPAN * axes.dataLim.ymin > 0:  # an attack can blow a loss up
        axes.set_yscale("log")
        axes.minorticks_off()
        axes.yaxis.set_major_formatter("{x:g}")
    else:
        axes.set_ylim(min(0, low), high * 1.05)
    measure(axes.yaxis, metric)
    legend(axes, handles)


def plot_by_round(series: Sequence[Series], metric: Metric, axes: Axes) -> None:
    plot_series(axes, series, metric, marked=False)
    count_along(axes.xaxis, "Round")


def measure(axis: Axis, metric: Metric) -> None:
    axis.set_label_text(metric.label)
    axis.grid(True)
    if metric.is_rate:
        axis.set_major_formatter(percent)


def percent(rate: float, _: object) -> str:
    return f"{round(100 * rate, 6):g}%"


def count_along(axis: Axis, label: str) -> None:
    axis.set_label_text(label)
    axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def dot(colour: str, marker: str = "o", filled: bool = True) -> Line2D:
    """A legend's sample of a marker."""
    return Line2D([], [], ls="", marker=marker, mec=colour, mfc=colour if filled else "none")


def legend(axes: Axes, handles: Mapping[str, Artist]) -> None:
    """Put a legend below the chart, and make the figure taller by as much."""
    figure = axes.get_figure(root=True)
    assert figure
    letters = int(figure.get_figwidth() * _LETTERS_AN_INCH)
    labels = [wrapped(label, letters - 8) for label in handles]
    if not any(labels):
        return
    columns = max(1, min(len(labels), letters // (max(map(len, labels)) + 7)))
    figure.legend(
        list(handles.values()), labels, loc="outside lower center", ncols=columns, columnspacing=1.2
    )
    _grow(figure, -(-sum(label.count("\n") + 1 for label in labels) // columns))


def _grow(figure: Figure, lines: int) -> None:
    figure.set_figheight(figure.get_figheight() + _LINE_INCHES * lines)
