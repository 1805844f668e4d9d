"""A sweep's cells, gathered into settings. Only seeds are ever averaged."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from hedgerow.errors import HedgerowError
from hedgerow.experiments.report import probes
from hedgerow.experiments.report.history import Curve, History, reading
from hedgerow.experiments.report.metrics import ACCURACY, Metric
from hedgerow.experiments.report.settings import shown
from hedgerow.experiments.sweep_folder import RESULTS, Cell, CellFolder, Sweep

DEFENSE, ATTACK, CONTEXT = ROLES = ("defense", "attack", "context")
"""What an axis describes."""
SEED = "seed"
NOT_RUN = "not run"

Labels = Mapping[str, Any]


@dataclass(frozen=True)
class Result:
    """The little that is kept of a run, so that a large sweep fits in memory."""

    scores: Mapping[str, float]
    curve: Curve
    seconds: float
    refusals: Mapping[tuple[str, str], int]
    """By reason and role."""
    norms: probes.Norms
    sample: Sequence[probes.Probe]


@dataclass(frozen=True)
class Trial:
    cell: Cell
    status: str
    error: str | None = None
    result: Result | None = None


class Stat(NamedTuple):
    mean: float
    spread: float | None
    """The sample standard deviation, from two seeds on."""

    @classmethod
    def of(cls, values: Sequence[float]) -> "Stat":
        return cls(fmean(values), stdev(values) if len(values) > 1 else None)


@dataclass(frozen=True)
class Setting:
    """Runs whose configs differ in the seed alone."""

    labels: Labels
    trials: Sequence[Trial]

    @property
    def results(self) -> list[Result]:
        return [trial.result for trial in self.trials if trial.result]

    @property
    def is_attacked(self) -> bool:
        return bool(self.trials[0].cell.keys["attack.name"] != "none")

    @property
    def stands_for_any(self) -> bool:
        """Whether its result, like the oracle's, is declared to hold under every attack."""
        return bool(self.labels[ATTACK] == "any")

    @property
    def gap(self) -> str | None:
        """Why a seed has no result."""
        statuses = {trial.status for trial in self.trials}
        return next((why for why in ("failed", "unfinished", NOT_RUN) if why in statuses), None)

    @property
    def marks(self) -> str:
        stalled = any(trial.status == "stalled" for trial in self.trials)
        return "*" * bool(self.gap) + "†" * stalled

    def stat(self, metric: Metric) -> Stat | None:
        values = [r.scores[metric.key] for r in self.results if metric.key in r.scores]
        return Stat.of(values) if values else None

    def record(self, *metrics: Metric) -> dict[str, Any]:
        record = {**self.labels, "seeds": len(self.results), "planned": len(self.trials)}
        for metric in metrics:
            record[metric.key], record[metric.spread_key] = self.stat(metric) or (None, None)
        return record

    def name(self, *roles: str, without: str | None = None) -> str:
        return ", ".join(
            value
            if isinstance(value, str) and "." not in axis
            else f"{axis.removeprefix(f'{role}.')} = {shown(value)}"
            for role in roles
            for axis, value in self.labels.items()
            if role_of(axis) == role and axis != without
        )


def read_settings(path: Path, sweep: Sweep) -> list[Setting]:
    trials: dict[str, Trial] = {}
    groups: dict[tuple[tuple[str, Any], ...], dict[str, Trial]] = defaultdict(dict)
    for cell in sweep.cells:
        if cell.name not in trials:
            trials[cell.name] = _trial(path, cell)
        groups[tuple(_labels(cell, sweep.axes).items())][cell.name] = trials[cell.name]
    settings = [s for at, group in groups.items() for s in _apart(dict(at), [*group.values()])]
    shared = common([setting.labels for setting in settings]).keys() - {DEFENSE, ATTACK}
    return [
        replace(s, labels={axis: v for axis, v in s.labels.items() if axis not in shared})
        for s in settings
    ]


def role_of(axis: str) -> str:
    table = axis.partition(".")[0]
    if table in (DEFENSE, "steps"):
        return DEFENSE
    return ATTACK if table == ATTACK and axis != "attack.fraction" else CONTEXT


def common(configs: Sequence[Labels]) -> dict[str, Any]:
    """The keys that have one value in them all."""
    first = configs[0] if configs else {}
    return {key: v for key, v in first.items() if all(c.get(key) == v for c in configs)}


def _labels(cell: Cell, axes: Iterable[str]) -> dict[str, Any]:
    """In a union of grids a cell may lack an axis, and then its config tells."""
    known = cell.keys | cell.labels
    labels = {role: known.get(role, known.get(f"{role}.name")) for role in (DEFENSE, ATTACK)}
    named = (SEED, DEFENSE, ATTACK, "defense.name", "attack.name")
    return labels | {axis: known[axis] for axis in axes if axis in known and axis not in named}


def _apart(labels: Labels, trials: Sequence[Trial]) -> list[Setting]:
    """Two grids may give one label to different configs. Label these by what differs."""
    alike = common([trial.cell.keys for trial in trials]).keys() | {SEED}
    groups = defaultdict(list)
    for trial in trials:
        differences = tuple(item for item in trial.cell.keys.items() if item[0] not in alike)
        groups[differences].append(trial)
    return [Setting({**labels, **dict(extra)}, group) for extra, group in groups.items()]


def _trial(sweep: Path, cell: Cell) -> Trial:
    folder = CellFolder(sweep, cell.name)
    try:
        if folder.status not in RESULTS:
            status = NOT_RUN if folder.status == "pending" else folder.status
            return Trial(cell, status, folder.attempt.error if folder.attempt else None)
        with reading(folder.path):
            return Trial(cell, folder.status, result=_result(History(folder.path)))
    except HedgerowError as error:  # one damaged folder must not hide the others
        return Trial(cell, "failed", str(error))


def _result(run: History) -> Result:
    refusals: dict[tuple[str, str], int] = defaultdict(int)
    for client, reasons in run.summary["refused"].items():
        for reason, count in reasons.items():
            refusals[reason, run.role(int(client))] += count
    probed = probes.probes_of(run)
    curve, sample = run.curve(ACCURACY.key), probes.fullest_round(probed)
    return Result(run.scores, curve, run.seconds, refusals, probes.norms_of(probed), sample)
