"""Aggregates the metrics that clients report about themselves, of which any may be false."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping

import numpy as np
from flwr.app import MetricRecord, MetricRecordValues, RecordDict
from numpy.typing import NDArray

from hedgerow.strategies.screening import Reply

Aggregator = Callable[[list[RecordDict], str], MetricRecord]

_LARGEST = 1e100
_WEIGHT_LIMIT = 20.0
_LONE_WEIGHT = 3.0
_SPREADS, _SLACK = 5.0, 0.05


def aggregate_metrics(
    replies: Collection[Reply], weight_key: str, rule: Aggregator
) -> MetricRecord:
    tamed = tamed_metrics(dict(enumerate(replies)), weight_key, _WEIGHT_LIMIT)
    return rule([RecordDict({"metrics": record}) for record in tamed.values()], weight_key)


def tamed_metrics(
    replies: Mapping[int, Reply], weight_key: str, limit: float
) -> dict[int, MetricRecord]:
    """Make the records fit for a weighted mean, which one false value would otherwise own.

    All get the metrics that most report, with the median for one that is missing or not finite.
    A value is held near the median. A count is held to `limit` times it, and to three times it
    unless another client claims as much.
    """
    forms = {
        node: {(key, np.shape(value)) for key, value in reply.metrics.items() if _is_finite(value)}
        for node, reply in replies.items()
    }
    tally = Counter(form for reported in forms.values() for form in reported)
    records = {node: MetricRecord() for node in replies}
    for key, shape in sorted(form for form, count in tally.items() if 2 * count > len(replies)):
        reported = {
            node: replies[node].metrics[key] for node in replies if (key, shape) in forms[node]
        }
        values = np.array(list(reported.values()), float)
        centre = _lower_median(values)
        if key == weight_key:
            runner_up = np.sort(values)[-2:][0]
            low, high = np.zeros(()), np.clip(runner_up, _LONE_WEIGHT * centre, limit * centre)
        else:
            reach = _SPREADS * _lower_median(np.abs(values - centre)) + _SLACK * np.abs(centre)
            low, high = centre - reach, centre + reach
        for node, record in records.items():
            value = reported.get(node, centre.tolist())
            held = np.clip(np.array(value, float), low, high)
            record[key] = value if np.array_equal(held, value) else held.tolist()
    return records


def median_metrics(records: list[RecordDict], weight_key: str) -> MetricRecord:
    """The median of each metric, which no minority can own."""
    reports = [record["metrics"] for record in records]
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
    return all(
        abs(number) <= _LARGEST for number in (value if isinstance(value, list) else [value])
    )
