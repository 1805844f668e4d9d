"""The report of a sweep."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import zip_longest
from pathlib import Path
from textwrap import shorten

from hedgerow.experiments.report import probes, study, trends
from hedgerow.experiments.report.comparisons import comparisons
from hedgerow.experiments.report.content import Chart, Report, Section, Table, counted, titled
from hedgerow.experiments.report.drawing import ATTACKER, HONEST
from hedgerow.experiments.report.metrics import (
    ACCURACY,
    BACKDOOR,
    FPR,
    SCORES,
    SECONDS,
    SHIFTED,
    TPR,
    TRAFFIC,
    Metric,
)
from hedgerow.experiments.report.panels import grouped, with_every_attack
from hedgerow.experiments.report.settings import listing, outline, reductions, shown
from hedgerow.experiments.report.study import ATTACK, CONTEXT, DEFENSE, ROLES, SEED, Setting, Trial
from hedgerow.experiments.sweep_folder import RESULTS, Sweep, read_sweep


def sweep_report(path: Path) -> Report:
    sweep = read_sweep(path)
    settings = study.read_settings(path, sweep)
    trials = list({t.cell.name: t for setting in settings for t in setting.trials}.values())
    results = [trial.result for trial in trials if trial.result]
    shared = study.common([trial.cell.keys for trial in trials])
    seeds = sorted({len(setting.trials) for setting in settings})
    figures = {
        "Runs with a result": f"{len(results)} of {len(trials)}",
        "Settings": str(len(settings)),
        "Seeds for each": " to ".join(map(str, dict.fromkeys(seeds[:1] + seeds[-1:]))),
        "Training time": str(timedelta(seconds=round(sum(r.seconds for r in results)))),
    }
    sections = [*_charts(settings), *_tables(settings), listing("Shared settings", shared)]
    return Report(sweep.title, outline(shared), figures, sections, _warnings(sweep, trials))


def _warnings(sweep: Sweep, trials: Sequence[Trial]) -> list[str]:
    warnings = []
    if gaps := Counter(trial.status for trial in trials if not trial.result):
        counts = ", ".join(f"{count} {status}" for status, count in gaps.items())
        warnings.append(
            f"Incomplete: no result from {gaps.total()} of {counted(len(trials), 'run')} "
            f"({counts}). A mean that lacks one is marked *."
        )
    if stalled := sum(trial.status == "stalled" for trial in trials):
        warnings.append(
            f"{counted(stalled, 'run')} stalled, admitting nobody in the last rounds. Such a run "
            "counts as a result, and is marked †."
        )
    if sweep.overrides:
        changes = ", ".join(f"{key} = {shown(value)}" for key, value in sweep.overrides.items())
        warnings.append(f"Changed from the sweep's file: {changes}.")
    return warnings + reductions(*(trial.cell.keys for trial in trials))


def _charts(planned: Sequence[Setting]) -> Iterator[Section]:
    settings = with_every_attack(planned)

    def compared(*metrics: Metric) -> list[Chart]:
        return _in_turn(comparisons(settings, metric) for metric in metrics)

    def along(axis: str, *metrics: Metric) -> list[Chart]:
        return _in_turn(trends.trends(settings, axis, metric) for metric in metrics)

    spread = "The mean over seeds, with one standard deviation either side."
    if all(len(setting.trials) == 1 for setting in settings):
        spread = "One seed, and so no spread."
    axes = trends.numeric_axes(settings)
    for axis in axes:
        scores = SHIFTED if axis == "shift.q" else (ACCURACY, BACKDOOR, *SHIFTED)
        yield Section(f"Accuracy by {trends.noun(axis)}", spread, along(axis, *scores))
    about = spread
    if has_attacks := len({setting.labels[ATTACK] for setting in settings}) > 1:
        about += " A defence's worst case is its worst mean under any of the attacks."
    for defense in dict.fromkeys(s.labels[DEFENSE] for s in planned if s.stands_for_any):
        about += f" The runs of {defense} stand for every attack."
    contexts = grouped(settings, CONTEXT).items()
    if empty := [name for name, its in contexts if name and not any(s.results for s in its)]:
        about += f" No result, and so no chart: {shorten('; '.join(empty), 300)}."
    folded = bool(axes) and not has_attacks  # the lines above then say as much
    yield Section("Final accuracy", about, compared(ACCURACY), folded=folded)
    yield Section("Backdoors", "The share of triggered inputs that are misled.", compared(BACKDOOR))
    yield Section("Accuracy under shift", charts=compared(*SHIFTED), folded="shift.q" in axes)
    yield Section("Accuracy by round", spread, trends.curves(settings), folded=bool(axes))
    yield Section(
        "Detection",
        "The share of attackers' and of honest updates that were left out. Rules that blend, such "
        "as the median, refuse nobody.",
        [c for axis in axes if axis != "shift.q" for c in along(axis, TPR, FPR)]
        or compared(TPR, FPR),
    )
    yield Section("Norms of responses to probes", charts=list(_norms(settings)), folded=bool(axes))
    yield Section("Clusters of responses", charts=list(_clusters(settings)), folded=True)
    yield Section(
        "Cost",
        "Wall-clock time, while other runs may have shared the machine, and the bytes that the "
        "server sent and received.",
        along("clients", SECONDS, TRAFFIC) or compared(SECONDS, TRAFFIC),
        folded=True,
    )


def _in_turn(lists: Iterable[Sequence[Chart]]) -> list[Chart]:
    """Put a panel's charts side by side, so that a section that is cut short keeps each score."""
    return [chart for charts in zip_longest(*lists) for chart in charts if chart]


def _norms(settings: Sequence[Setting]) -> Iterator[Chart]:
    for title, members in grouped(settings, DEFENSE, CONTEXT).items():
        groups: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for setting in members:
            for result in setting.results:
                for role, norms in result.norms.items():
                    groups[setting.name(ATTACK) + setting.marks][role] += norms
        if groups:
            yield probes.violins(titled("Norms of responses", title), groups)


def _clusters(settings: Sequence[Setting]) -> Iterator[Chart]:
    """Each seed has a plane of its own, so one seed is shown."""
    for setting in settings:
        probed = ((t.cell.keys[SEED], t.result.sample) for t in setting.trials if t.result)
        for seed, sample in [pair for pair in probed if pair[1]][:1]:
            subject = f"Clusters in round {sample[0].round} of seed {seed}"
            yield probes.clusters(titled(subject, setting.name(*ROLES)), sample)


def _tables(settings: Sequence[Setting]) -> Iterator[Section]:
    runs = [
        {
            **setting.labels,
            SEED: trial.cell.keys[SEED],
            "status": trial.status,
            **{m.key: trial.result.scores.get(m.key) if trial.result else None for m in SCORES},
            "folder": trial.cell.name,
            "error": trial.error,
        }
        for setting in settings
        for trial in setting.trials
    ]
    reasons = []
    for setting in settings:
        counts: Counter[tuple[str, str]] = Counter()
        for result in setting.results:
            counts.update(result.refusals)
        for reason in dict.fromkeys(reason for (reason, _), _ in counts.most_common()):
            updates = {f"{role} updates": counts[reason, role] for role in (ATTACKER, HONEST)}
            reasons.append({**setting.labels, "reason": reason, **updates})
    for title, records in {
        "Results by setting": [setting.record(*SCORES) for setting in settings],
        "Reasons for refusal": reasons,
        "Runs without a result": [run for run in runs if run["status"] not in RESULTS],
        "Every run": runs,
    }.items():
        tables = [Table.of(title, records)] if records else []
        yield Section(title, tables=tables, folded=title in ("Reasons for refusal", "Every run"))
