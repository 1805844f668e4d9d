"""Checks each reply against what was sent, before any defence sees it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from numpy.typing import NDArray

from hedgerow.errors import quote
from hedgerow.layout import Layout, Slot
from hedgerow.records import checked_array

MAX_EXAMPLES = 10**12


class BadReplyError(Exception):
    """Says why a reply is dropped."""


@dataclass(frozen=True)
class Reply:
    model: dict[str, NDArray[Any]]
    examples: float
    metrics: MetricRecord


def screen(
    asked: Sequence[Message], replies: Iterable[Message], layout: Layout | None, weight_key: str
) -> tuple[dict[int, Reply], dict[int, str]]:
    """Return the valid replies and a reason for every other node asked, both in node order.

    Without a layout, as in evaluation, no model is expected. Whether weights are finite is left to
    `harvest`, which sees that in the updates without a second pass over them.
    """
    claims = defaultdict(list)
    addressees = {
        m.metadata.message_id: m.metadata.dst_node_id for m in asked if m.metadata.message_id
    }
    for reply in replies:
        # The SuperLink reports an unavailable node in its own name.
        sender = reply.metadata.src_node_id
        claims[
            addressees.get(reply.metadata.reply_to_message_id, sender)
            if reply.has_error()
            else sender
        ].append(reply)
    valid, dropped = {}, {}
    for message in sorted(asked, key=lambda message: message.metadata.dst_node_id):
        node = message.metadata.dst_node_id
        try:
            content = _content(message, claims[node])
            model = _model(content, layout, like=message.content) if layout else {}
            valid[node] = Reply(model, *_metrics(content, weight_key))
        except BadReplyError as error:
            dropped[node] = str(error)
    return valid, dropped


def _content(message: Message, claims: list[Message]) -> RecordDict:
    # A sender's id can be forged, but only the node that was asked has seen its message's id.
    asked_id = message.metadata.message_id
    answers = [r for r in claims if not asked_id or r.metadata.reply_to_message_id == asked_id]
    if not answers:
        raise BadReplyError("no reply before the timeout")
    if len(answers) > 1:
        raise BadReplyError("more than one reply")
    if answers[0].has_error():
        raise BadReplyError(f"failed with {quote(answers[0].error.reason)}")
    return answers[0].content


def _model(content: RecordDict, layout: Layout, like: RecordDict) -> dict[str, NDArray[Any]]:
    records = {key: record for key, record in content.items() if isinstance(record, ArrayRecord)}
    candidates = [records[key] for key in like.keys() & records.keys()] or list(records.values())
    if len(candidates) != 1:
        raise BadReplyError(f"{len(candidates)} array records, where one model was expected")
    record = dict(candidates[0].items())  # a record is slow to look things up in
    if missing := [slot.name for slot in layout.slots if slot.name not in record]:
        raise BadReplyError(f"array {missing[0]!r} is missing")
    if len(record) > len(layout.slots):
        extra = min(set(record) - {slot.name for slot in layout.slots})
        raise BadReplyError(f"array {quote(extra)} is not in the model")
    return {slot.name: _array(record[slot.name], slot) for slot in layout.slots}


def _array(array: Array, slot: Slot) -> NDArray[Any]:
    try:
        return checked_array(array, slot, finite=not (slot.is_weight or slot.is_mask))
    except ValueError as error:
        raise BadReplyError(f"array {slot.name!r} {error}") from error


def _metrics(content: RecordDict, weight_key: str) -> tuple[float, MetricRecord]:
    for record in content.values():
        if isinstance(record, MetricRecord) and weight_key in record:
            examples = record[weight_key]
            if isinstance(examples, list) or not 1 / MAX_EXAMPLES <= examples <= MAX_EXAMPLES:
                raise BadReplyError(f"{weight_key!r} is not a positive number up to {MAX_EXAMPLES}")
            return float(examples), record
    raise BadReplyError(f"no {weight_key!r} among its metrics")
