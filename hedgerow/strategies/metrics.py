"""Aggregates the metrics that clients report about themselves, of which any may be false."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import cast

import numpy as np
from flwr.app import MetricRecord, MetricRecordValues, RecordDict
from numpy.typing import NDArray

from hedgerow.strategies.screening import Reply

Aggregator = Callable[[list[RecordDict], str], MetricRecord]
Report = Mapping[str, MetricRecordValues]

_LARGEST = 1e100
_WEIGHT_LIMIT = 20.0
_LONE_WEIGHT = 3.0
_SPREADS, _SLACK = 5.0, 0.05


def aggregate_metrics(
    replies: Collection[Reply], weight_key: str, rule: Aggregator
) -> MetricRecord:
    reports = _tamed([reply.metrics for reply in replies], weight_key, _WEIGHT_LIMIT)
    if rule is median_metrics:  # building Flower's records would be most of the work
        return _medians(reports, weight_key)
    return rule([RecordDict({"metrics": MetricRecord(r)}) for r in reports], weight_key)


def tamed_metrics(
    replies: Mapping[int, Reply], weight_key: str, limit: float
) -> dict[int, MetricRecord]:
    """Make the records fit for a weighted mean, which one false value would otherwise own.

    All get the metrics that most report, with the median for one that is missing or not finite.
    A value is held near the median. A count is held to `limit` times it, and to three times it
    unless another client claims as much.
    """
    reports = _tamed([reply.metrics for reply in replies.values()], weight_key, limit)
    return dict(zip(replies, map(MetricRecord, reports), strict=True))


def median_metrics(records: list[RecordDict], weight_key: str) -> MetricRecord:
    """The median of each metric, which no minority can own."""
    return _medians([cast(MetricRecord, record["metrics"]) for record in records], weight_key)


def _tamed(
    reports: Sequence[Report], weight_key: str, limit: float
) -> list[dict[str, MetricRecordValues]]:
    forms: dict[tuple[str, int], dict[int, MetricRecordValues]] = defaultdict(dict)
    for row, report in enumerate(reports):
        for key, value in report.items():
            if _is_finite(value):
                forms[key, len(value) if isinstance(value, list) else -1][row] = value
    tamed: list[dict[str, MetricRecordValues]] = [{} for _ in reports]
    for key, length in sorted(form for form in forms if 2 * len(forms[form]) > len(reports)):
        reported = forms[key, length]
        values = np.array(list(reported.values()), float)
        centre = _lower_median(values)
        if key == weight_key:
            runner_up = np.sort(values)[-2:][0]
            low, high = np.zeros(()), np.clip(runner_up, _LONE_WEIGHT * centre, limit * centre)
        else:
            reach = _SPREADS * _lower_median(np.abs(values - centre)) + _SLACK * np.abs(centre)
            low, high = centre - reach, centre + reach
        held = dict(zip(reported, np.clip(values, low, high).tolist(), strict=True))
        for row, record in enumerate(tamed):
            value = held[row] if row in held else centre.tolist()
            record[key] = reported[row] if reported.get(row) == value else value  # keeps an int
    return tamed


def _medians(reports: Sequence[Report], weight_key: str) -> MetricRecord:
    return MetricRecord(
        {
            key: np.median(np.array([report[key] for report in reports], float), axis=0).tolist()
            for key in reports[0]
            if key != weight_key
        }
    )


def _lower_median(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.sort(values, axis=0)[(len(values) - 1) // 2, ...]


def _is_finite(value: MetricRecordValues) -> bool:
    return all(map(_is_finite, value)) if isinstance(value, list) else abs(value) <= _LARGEST
