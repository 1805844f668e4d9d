"""One bad reply among honest ones is dropped with a reason, and the round goes on."""

import tracemalloc
from functools import wraps
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict

from hedgerow.defenses import DEFENSES, Defense, Outcome
from hedgerow.defenses.steps import STEPS
from hedgerow.errors import NobodyAdmittedError
from hedgerow.records import from_record, to_record
from hedgerow.strategies import Defended, Screened, SpecShield
from tests.bad_replies import BAD_REPLIES
from tests.federation import FIRST, Federation, Regression, arrays_of, content, record

START = {"w": np.zeros(4, np.float32)}


def step(model):
    return {"w": model["w"] + 1}


def averaging():
    return Defended(DEFENSES["fedavg"]())


def begin(strategy, grid):
    messages = strategy.configure_train(1, record(START), ConfigRecord(), grid)
    return messages, grid.send_and_receive(messages)


@pytest.mark.parametrize("fault", BAD_REPLIES)
@pytest.mark.parametrize("place", [0, 3])
def test_a_bad_reply_is_dropped_with_its_reason(fault, place):
    behave, word = BAD_REPLIES[fault]
    behaviours = [step] * 4
    behaviours[place] = behave
    model, [verdicts] = Federation(behaviours).train(averaging(), START, 1)
    assert list(verdicts.refused) == [FIRST + place]
    assert word in verdicts.refused[FIRST + place]
    assert verdicts.refused[FIRST + place].isprintable()
    assert model["w"] == pytest.approx(1)


@pytest.mark.parametrize("fault", ["nan", "crash", "no records"])
@pytest.mark.parametrize("half", [1, 2])
def test_a_bad_answer_to_either_half_of_a_probe_proves_nothing(fault, half):
    task, calls = Regression(), []

    def fickle(model):
        calls.append(None)
        # An unclear answer to the first half brings the second.
        return BAD_REPLIES[fault][0](model) if len(calls) > half else task.drifting(model)

    grid = Federation([task.honest, fickle, task.honest])
    _, [verdicts] = grid.train(SpecShield(secret=b"test"), task.initial, 1)
    assert verdicts.refused == {FIRST + 1: "gave no valid answer to its probe"}


def test_a_late_reply_is_dropped(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("hedgerow.server_app.grids.local.time", clock)

    def slow(model):
        clock.now += 1.1
        return model

    _, [verdicts] = Federation([step, slow]).train(averaging(), START, 1, timeout=1)
    assert verdicts.refused == {FIRST + 1: "no reply before the timeout"}


def test_a_forged_sender_cannot_displace_or_oust_its_victim():
    strategy = averaging()
    messages, replies = begin(strategy, Federation([step] * 3))
    messages[2].metadata.dst_node_id = FIRST
    forged = Message(content({"w": START["w"] - 50}), reply_to=messages[2])
    messages[2].metadata.dst_node_id = FIRST + 2
    arrays, _ = strategy.aggregate_train(1, [forged, *replies[:2], replies[1]])
    assert strategy.verdicts.admitted == [FIRST]
    assert strategy.verdicts.refused[FIRST + 1] == "more than one reply"
    assert arrays_of(arrays)["w"] == pytest.approx(1)


def test_harmless_differences_are_accepted():
    start = {"w": np.arange(6, dtype=np.float32).reshape(2, 3), "b": np.zeros(1, np.float32)}

    def unusual(model):
        arrays = {"b": model["b"].astype(float), "w": np.asfortranarray(model["w"])}
        metrics = MetricRecord({"num-examples": 3.0, "odd": [1, 2], "loss": float("nan")})
        return RecordDict({"model": record(arrays), "stats": metrics, "note": ConfigRecord()})

    model, [verdicts] = Federation([unusual, unusual, dict]).train(averaging(), start, 1)
    assert not verdicts.refused
    np.testing.assert_array_equal(model["w"], start["w"], strict=True)


def test_narrower_floats_and_infinite_masks_are_accepted():
    start = {"w": np.zeros(3), "mask": np.array([0, -np.inf])}
    client = [lambda m: {**m, "w": np.ones(3, np.float32)}]
    model, _ = Federation(client * 2).train(averaging(), start, 2)
    assert (model["w"].dtype, model["w"][0], model["mask"][1]) == (np.float64, 1, -np.inf)


def test_one_liar_does_not_own_the_metrics():
    grid = Federation([step, step, lambda model: content(model, loss=1e30, extra=1)])
    result = averaging().start(grid, record(START), 1)
    assert dict(result.train_metrics_clientapp[1]) == {
        "loss": 1,
        "num-admitted": 3,
        "num-refused": 0,
    }
    assert dict(result.evaluate_metrics_clientapp[1]) == {"loss": 1}


def test_a_non_finite_aggregate_is_never_kept():
    class Overflowing(Defense):
        name = "overflowing"

        def __call__(self, inbox, context):
            return Outcome(inbox.updates[:1] / 0)

    with pytest.raises(NobodyAdmittedError, match="not finite"):
        Federation([step] * 2).train(Defended(Overflowing()), START, 1)


def test_dropouts_that_break_a_condition_skip_the_round():
    strategy = Defended(DEFENSES["krum"]())
    _, replies = begin(strategy, Federation([step] * 4))
    assert strategy.aggregate_train(1, replies[:2])[0] is None
    assert "round skipped: krum needs n >= 2f + 3" in strategy.verdicts.refused[FIRST]


@pytest.mark.parametrize(
    "array", [np.array(3), np.zeros((0, 2), np.float16), np.eye(3)[::-1].T, np.array([True])]
)
def test_records_agree_with_flowers_own_encoding(array):
    np.testing.assert_array_equal(to_record({"a": array})["a"].numpy(), array, strict=True)
    np.testing.assert_array_equal(from_record(record({"a": array}))["a"], array, strict=True)


def test_a_decoded_array_goes_back_without_a_copy_unless_its_header_is_odd():
    square = np.arange(9.0).reshape(3, 3)
    sent = to_record({"plain": square, "odd": square})
    sent["odd"].data = sent["odd"].data.replace(b"NUMPY\x01", b"NUMPY\x02")
    decoded = from_record(sent)
    again = to_record({**decoded, "turned": decoded["plain"].T})
    assert again["plain"].data is sent["plain"].data
    np.testing.assert_array_equal(again["odd"].numpy(), square)
    np.testing.assert_array_equal(again["turned"].numpy(), square.T)


class Reading(Defended):
    def aggregate_train(self, server_round, replies):
        result = super().aggregate_train(server_round, replies)
        self.read = [arrays_of(reply.content["arrays"]) for reply in replies]
        return result


@pytest.mark.parametrize("wrap", [lambda strategy: strategy, Screened])
def test_a_subclass_can_still_read_the_replies(wrap):
    strategy = Reading("median")
    Federation([step] * 3).train(wrap(strategy), START, 1)
    assert [model["w"].tolist() for model in strategy.read] == [[1] * 4] * 3


def test_a_decorator_can_still_read_the_replies():
    strategy, counts = Defended("median"), []
    aggregate = strategy.aggregate_train

    @wraps(aggregate)
    def counting(server_round, replies):
        result = aggregate(server_round, replies)
        counts.append(len(replies))
        return result

    strategy.aggregate_train = counting
    Federation([step] * 3).train(strategy, START, 1)
    assert counts == [3]


def test_replies_stay_with_a_caller_after_a_screened_run():
    strategy, grid = Defended("median"), Federation([step] * 3)
    grid.train(Screened(strategy), START, 1)
    asked = strategy.configure_train(2, to_record(START), ConfigRecord(), grid)
    replies = grid.send_and_receive(asked)
    strategy.aggregate_train(2, replies)
    assert len(replies) == 3


@pytest.mark.parametrize("steps", [[], ["clip"]])
def test_a_rule_built_on_others_finds_its_updates_unchanged(steps):
    unchanged = []

    class Composed(DEFENSES["foolsgold"]):
        def __call__(self, inbox, context):
            before = inbox.updates.clone()
            STEPS["nnm"]()(inbox, context)
            outcome = super().__call__(inbox, context)
            unchanged.append(before.equal(inbox.updates))
            return outcome

    task = Regression()
    grid = Federation([task.honest, task.honest, task.drifting])
    grid.train(Defended(Composed(), steps=steps), task.initial, 2)
    assert unchanged == [True, True]


@pytest.mark.parametrize("wrap", [lambda strategy: strategy, Screened])
def test_a_rule_runs_beside_no_second_copy_of_the_round(wrap):
    start, clients, held = {"w": np.zeros(100_000, np.float32)}, 20, []

    class Watching(DEFENSES["fedavg"]):
        def __call__(self, inbox, context):
            held.append(tracemalloc.get_traced_memory()[0])
            return super().__call__(inbox, context)

    grid = Federation([step] * clients)
    tracemalloc.start()
    try:
        grid.train(wrap(Defended(Watching())), start, 2)
    finally:
        tracemalloc.stop()
    assert 1 < max(held) / (clients * start["w"].nbytes) < 1.5
