"""Final scores side by side: defences against attacks, with the worst case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from hedgerow.experiments.report import drawing
from hedgerow.experiments.report.content import Chart, Table, titled, wrapped
from hedgerow.experiments.report.metrics import Metric
from hedgerow.experiments.report.panels import grouped, panels
from hedgerow.experiments.report.study import ATTACK, CONTEXT, DEFENSE, NOT_RUN, Setting, Stat

WORST = "worst case"
_LUMA = np.array([0.299, 0.587, 0.114, 0])


@dataclass(frozen=True)
class Entry:
    stat: Stat | None
    marks: str = ""
    instead: str = ""
    """What to write where there is no number."""

    @classmethod
    def of(cls, setting: Setting, metric: Metric) -> "Entry":
        undefined = "n/a" if setting.results else setting.gap
        return cls(setting.stat(metric), setting.marks, undefined or "")


def comparisons(settings: Sequence[Setting], metric: Metric) -> list[Chart]:
    measured = {s.labels[ATTACK] for s in settings if s.stat(metric) or not s.results}
    settings = [setting for setting in settings if setting.labels[ATTACK] in measured]
    charts = []
    for context, members in grouped(settings, CONTEXT).items():
        if len(grouped(members, ATTACK)) > 1 and _has(members, metric):
            charts.append(_heat_map(context, members, metric))
            settings = [setting for setting in settings if setting.name(CONTEXT) != context]
    for title, series in panels(settings).items():
        members = [setting for [setting] in series.values()]
        if _has(members, metric):
            table = Table.of(titled(metric.label, title), [s.record(metric) for s in members])
            entries = {name: Entry.of(setting, metric) for name, [setting] in series.items()}
            charts.append(bars(table, entries, metric))
    return charts


def bars(table: Table, entries: Mapping[str, Entry], metric: Metric) -> Chart:
    names = [wrapped(name, 22) for name in entries]

    def draw(axes: Axes) -> None:
        reach = 0.0
        for row, entry in enumerate(entries.values()):
            mean, spread = entry.stat or (0.0, None)
            axes.barh(row, mean, 0.66, xerr=spread, color=drawing.COLOURS[0], ecolor=drawing.INK)
            end = mean + (spread or 0)
            text = metric.text(mean) + entry.marks if entry.stat else entry.instead
            axes.annotate(text, (end, row), (4, 0), textcoords="offset points", va="center")
            reach = max(reach, end)
        axes.set_yticks(range(len(names)), names)
        axes.set(
            xlim=(0, 1 if metric.is_rate else 1.15 * reach or 1), ylim=(len(names) - 0.4, -0.6)
        )
        axes.tick_params(axis="y", length=0)
        drawing.measure(axes.xaxis, metric)

    return Chart(table, draw, size=(4.8, 0.8 + len(names) * _row_inches(names, 0.3)))


def _heat_map(context: str, settings: Sequence[Setting], metric: Metric) -> Chart:
    # Where the grid has a hole, only a missing attack leaves the worst case in doubt.
    attacks = {
        attack: Entry(None, instead=NOT_RUN if first.is_attacked else "")
        for attack, [first, *_] in grouped(settings, ATTACK).items()
    }
    rows, records = {}, []
    for defense, members in grouped(settings, DEFENSE).items():
        planned = {setting.name(ATTACK): Entry.of(setting, metric) for setting in members}
        entries = list((attacks | planned).values())
        rows[defense] = [*entries, _worst(entries, metric)]
        for attack, entry in zip([*attacks, WORST], rows[defense], strict=True):
            mean, spread = entry.stat or (None, None)
            note = entry.marks if entry.stat else entry.instead
            records.append((defense, attack, mean, spread, note))
    names = [wrapped(defense, 20) for defense in rows]
    heads = [wrapped(attack, 10, lines=4) for attack in (*attacks, WORST)]
    means = [entry.stat.mean for row in rows.values() for entry in row if entry.stat]
    top = 1.0 if metric.is_rate else max(means) or 1.0
    shades = colormaps["GnBu" if metric.higher_is_better else "OrRd"]
    places = [*range(len(attacks)), len(attacks) + 0.18]

    def draw(axes: Axes) -> None:
        cells = [
            (place, row, entry)
            for row, entries in enumerate(rows.values())
            for place, entry in zip(places, entries, strict=True)
        ]
        depths = np.array([e.stat.mean / top if e.stat else np.nan for *_, e in cells])
        colours = shades.with_extremes(bad=drawing.FAINT)(0.06 + 0.86 * depths)
        axes.barh(
            [row for _, row, _ in cells],
            0.96,
            0.94,
            [place - 0.48 for place, *_ in cells],
            color=colours,
        )
        for (place, row, entry), dark in zip(cells, colours @ _LUMA < 0.56, strict=True):
            _write(axes, place, row, entry, metric, dark, bold=place == places[-1])
        axes.set_xticks(places, heads, size=8)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlim=(-0.5, places[-1] + 0.5), ylim=(len(names) - 0.5, -0.5))
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        axes.spines[:].set_visible(False)

    title = titled(metric.label + (", %" if metric.is_rate else ""), context)
    table = Table(title, (DEFENSE, ATTACK, metric.key, metric.spread_key, "note"), records)
    margin = 0.3 + 0.07 * max(len(line) for name in names for line in name.split("\n"))
    width = max(4.8, margin + 0.68 * len(heads))
    height = 0.2 + _row_inches(heads, 0) + len(names) * _row_inches(names, 0.42)
    return Chart(table, draw, size=(width, height))


def _worst(entries: Sequence[Entry], metric: Metric) -> Entry:
    """A defence that could not run under an attack has no worst case to show."""
    scored = {entry.stat.mean: entry for entry in entries if entry.stat}
    if any(entry.instead == "failed" for entry in entries):
        return Entry(None, instead="failed")
    if not scored:
        return entries[0]
    partial = any("*" in entry.marks or entry.instead == NOT_RUN for entry in entries)
    worst = scored[min(scored) if metric.higher_is_better else max(scored)]
    return Entry(worst.stat, "*" * partial + worst.marks.lstrip("*"))


def _write(
    axes: Axes, x: float, y: float, entry: Entry, metric: Metric, dark: bool, bold: bool
) -> None:
    def put(text: str, lift: float, size: float, weight: str = "normal") -> None:
        colour = "white" if dark else drawing.INK
        look = {"ha": "center", "va": "center", "weight": weight, "in_layout": False}
        axes.text(x, y - lift, text, look, color=colour, size=size)

    if entry.stat is None:
        put(entry.instead, 0, 7.5)
        return
    mean, spread = entry.stat
    lift = -0.02 if spread is None else 0.12
    put(metric.digits(mean) + entry.marks, lift, 9, "bold" if bold else "normal")
    if spread is not None:
        put(f"± {metric.digits(spread)}", -0.24, 7)


def _row_inches(labels: Sequence[str], least: float) -> float:
    return max(least, 0.05 + 0.15 * max(label.count("\n") + 1 for label in labels))


def _has(settings: Sequence[Setting], metric: Metric) -> bool:
    return any(setting.stat(metric) for setting in settings)
