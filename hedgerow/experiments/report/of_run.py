"""The report of one run."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes

from hedgerow.experiments.report import drawing, metrics, settings
from hedgerow.experiments.report.comparisons import Entry, bars
from hedgerow.experiments.report.content import Chart, Report, Section, Table, counted
from hedgerow.experiments.report.graph import graph
from hedgerow.experiments.report.history import Curve, History
from hedgerow.experiments.report.metrics import ACCURACY, SECONDS, SHIFTED, TRAFFIC, Metric
from hedgerow.experiments.report.probes import responses
from hedgerow.experiments.report.refusals import refusals
from hedgerow.experiments.report.study import Stat

_STATES = {
    "running": "Unfinished: this run was still going, or had been killed,",
    "interrupted": "Unfinished: this run was interrupted",
    "not started": "Unfinished: this run was still starting",
    "failed": "Failed: this run stopped",
}


def run_report(path: Path) -> Report:
    run = History(path)
    keys, attackers = run.keys, run.summary.get("attackers")
    title, outline = keys["defense.name"], settings.outline(keys)
    if attackers:
        title += f" against {keys['attack.name']}"
    if attackers is not None:
        outline.append(counted(len(attackers), "attacker"))
    elif run.lines:
        outline.append("attackers unknown")
    figures = {
        metric.label: metric.text(run.scores[metric.key])
        for metric in metrics.SCORES
        if metric.key in run.scores and metric not in SHIFTED
    }
    sections = [
        _training(run),
        refusals(run),
        responses(run),
        graph(run),
        _shifts(run),
        _cost(run),
        settings.listing("Settings", keys),
    ]
    outline.append(f"seed {keys['seed']}")
    return Report(title, outline, figures, sections, _warnings(run))


def _warnings(run: History) -> list[str]:
    warnings = []
    if (status := run.summary["status"]) != "completed":
        state = _STATES.get(status, f"This run was {status}")
        cause = f": {run.summary['error']}" if run.summary.get("error") else "."
        warnings.append(f"{state} after {run.rounds} of {run.keys['rounds']} rounds{cause}")
    if run.tally.idle_rounds:
        warnings.append(f"Nobody was admitted in {counted(run.tally.idle_rounds, 'round')}.")
    if stand_ins := [line["stand_in"] for line in run.lines if line.get("stand_in")]:
        rounds = counted(len(stand_ins), "round")
        warnings.append(f"In {rounds} the probes told nothing, so {stand_ins[0]} judged.")
    if failures := [why for line in run.lines for why in line.get("failed_hosts", {}).values()]:
        warnings.append(f"Hosts failed {counted(len(failures), 'time')}, first so: {failures[0]}")
    return warnings + settings.reductions(run.keys)


def _training(run: History) -> Section:
    rates = (ACCURACY, metrics.WORST_NODE, metrics.BACKDOOR)
    charts = _by_round(ACCURACY, {metric.label: run.curve(metric.key) for metric in rates})
    for metric in (metrics.LOSS, metrics.DISAGREEMENT):
        charts += _by_round(metric, {metric.label: run.curve(metric.key)})
    unscored = run.lines and not run.curve(ACCURACY.key)
    by_sites = "sites" in run.keys and any(line.get("evaluation") != "server" for line in run.lines)
    about = (
        "These scores are what the sites reported on their own data." if by_sites and charts else ""
    )
    finding = "No accuracy was measured." if unscored else ""
    return Section("Training", about, charts, finding=finding)


def _cost(run: History) -> Section:
    seconds = {at: total / run.spans[at] for at, total in run.curve("seconds").items()}
    traffic = {f"{way} by the server": run.megabytes(way) for way in ("sent", "received")}
    charts = _by_round(SECONDS, {"seconds": seconds}) + _by_round(TRAFFIC, traffic)
    return Section("Cost", charts=charts)


def _shifts(run: History) -> Section:
    title = "Accuracy under shift"
    if not any(metric.key in run.scores for metric in SHIFTED):
        return Section(title)
    labels = {ACCURACY: "no shift"} | {m: m.label.removeprefix("Accuracy under ") for m in SHIFTED}
    scores = {label: run.scores[metric.key] for metric, label in labels.items()}
    budget = f"Accuracy at a budget of {run.keys['shift.q']}"
    table = Table(budget, ("shift", ACCURACY.key), scores.items())
    entries = {label: Entry(Stat(score, None)) for label, score in scores.items()}
    about = "Each test input is moved, within the budget, to where it does most harm."
    return Section(title, about, [bars(table, entries, ACCURACY)])


def _by_round(metric: Metric, curves: Mapping[str, Curve]) -> list[Chart]:
    """One chart, or none if the log has no such values."""
    curves = {label: curve for label, curve in curves.items() if curve}

    def draw(axes: Axes) -> None:
        series = [
            drawing.Series(label * (len(curves) > 1), [*by], [*by.values()], drawing.look(index))
            for index, (label, by) in enumerate(curves.items())
        ]
        drawing.plot_by_round(series, metric, axes)

    rows = ((label, *point) for label, curve in curves.items() for point in curve.items())
    title = metric.label if "round" in metric.label else f"{metric.label} by round"
    return [Chart(Table(title, ("series", "round", metric.key), rows), draw)] if curves else []
