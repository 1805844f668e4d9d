"""Aggregates the metrics that clients report about themselves, of which any may be false."""

import sys
from collections import Counter
from collections.abc import Callable, Collection

import numpy as np
from flwr.app import MetricRecord, MetricRecordValues, RecordDict

from hedgerow.strategies.screening import Reply

Aggregator = Callable[[list[RecordDict], str], MetricRecord]


def aggregate_metrics(
    replies: Collection[Reply], weight_key: str, rule: Aggregator
) -> MetricRecord:
    """Apply `rule` to the metrics that most clients report, from those that report them all."""
    forms = [
        {(key, np.shape(value)) for key, value in reply.metrics.items() if _is_finite(value)}
        for reply in replies
    ]
    tally = Counter(form for reported in forms for form in reported)
    common = {form for form, count in tally.items() if 2 * count > len(replies)}
    records = [
        RecordDict(
            {"metrics": MetricRecord({key: reply.metrics[key] for key, _ in sorted(common)})}
        )
        for reply, reported in zip(replies, forms, strict=True)
        if common <= reported
    ]
    return rule(records, weight_key) if records else MetricRecord()


def median_metrics(records: list[RecordDict], weight_key: str) -> MetricRecord:
    """The median of each metric, which no minority can own."""
    reports = [record.metric_records["metrics"] for record in records]
    return MetricRecord(
        {
            key: np.median(np.array([report[key] for report in reports], float), axis=0).tolist()
            for key in reports[0]
            if key != weight_key
        }
    )


def _is_finite(value: MetricRecordValues) -> bool:
    numbers = value if isinstance(value, list) else [value]
    return all(abs(number) <= sys.float_info.max / 2 for number in numbers)
