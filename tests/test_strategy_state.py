"""A plug-in user's strategy, saved and carried on."""

from collections import deque

import flwr.serverapp.strategy as flower
import numpy as np
import pytest
from flwr.common import ndarrays_to_parameters

from hedgerow.errors import HedgerowError
from hedgerow.seeds import numpy_generator
from hedgerow.strategies import Defended, Screened, SpecShield, as_legacy
from tests.federation import FIRST, Federation, Regression, arrays_of, record
from tests.test_legacy import Client, serve

INITIAL = {"w": np.zeros(200, np.float32)}


def honest(client):
    """Its batches follow from what it is sent, so that it is the same after a restart."""

    def train(model):
        task = Regression()
        task.generator = numpy_generator(client, model["w"].tobytes())
        return task.honest(model)

    return train


BEHAVIOURS = [*map(honest, range(4)), Regression().drifting]


class Decaying(flower.FedAvg):
    def __init__(self, step=1.0):
        super().__init__()
        self.step = step

    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        self.step *= 0.9
        return record({"w": arrays_of(arrays)["w"] * np.float32(self.step)}), metrics


class Queueing(flower.FedAvg):
    def __init__(self):
        super().__init__()
        self.seen = deque()

    def aggregate_train(self, server_round, replies):
        self.seen.append(server_round)
        return super().aggregate_train(server_round, replies)


class SavedQueueing(Queueing):
    def state_dict(self):
        return {"seen": list(self.seen)}

    def load_state_dict(self, state):
        self.seen = deque(state["seen"])


STRATEGIES = {
    "specshield": lambda **options: SpecShield(fraction_train=0.8, audit_every=2, **options),
    "chain": lambda **options: Defended("centered-clipping", steps=["bucketing"], **options),
    "fedadam": lambda **options: Screened(flower.FedAdam(), "foolsgold", **options),
    "fedavgm": lambda **options: Screened(flower.FedAvgM(server_momentum=0.9), **options),
    "users-own": lambda **options: Screened(Decaying(), **options),
    "ours-inside": lambda **options: Screened(SpecShield(audit_every=2, **options)),
}


def crash_after(last):
    def between(number):
        if number == last:
            raise KeyboardInterrupt

    return between


@pytest.mark.parametrize("make", STRATEGIES.values(), ids=STRATEGIES)
def test_a_run_carries_on_from_its_checkpoint_as_if_unbroken(make, tmp_path):
    file, unbroken, resumed = tmp_path / "new/state.pt", make(secret=b"x"), make()
    expected, _ = Federation(BEHAVIOURS).train(unbroken, INITIAL, 6)
    with pytest.raises(KeyboardInterrupt):
        Federation(BEHAVIOURS).train(make(secret=b"x"), INITIAL, 6, crash_after(3), checkpoint=file)

    federation, evaluated = Federation(BEHAVIOURS), []
    model, _ = federation.train(resumed, INITIAL, 6, evaluated.append, checkpoint=file)
    assert model["w"].tobytes() == expected["w"].tobytes()
    assert resumed.history == unbroken.history
    assert {m.content["config"]["server-round"] for m in federation.received} == {4, 5, 6}
    assert evaluated == [3, 4, 5, 6]

    again = Federation(BEHAVIOURS)
    assert (
        again.train(make(), INITIAL, 6, checkpoint=file)[0]["w"].tobytes() == model["w"].tobytes()
    )
    assert not again.received


def test_a_restored_strategy_carries_on_once_and_then_starts_afresh(tmp_path):
    first, second = SpecShield(), SpecShield()
    halfway, _ = Federation(BEHAVIOURS).train(first, INITIAL, 2)
    first.save(tmp_path / "state.pt", record(halfway))
    arrays = arrays_of(second.restore(tmp_path / "state.pt"))
    assert (second.rounds_done, list(second.verdicts.refused)) == (2, [FIRST + 4])
    resumed, _ = Federation(BEHAVIOURS).train(second, arrays, 4)
    for strategy in (first, second):
        assert np.array_equal(
            Federation(BEHAVIOURS).train(strategy, INITIAL, 4)[0]["w"], resumed["w"]
        )


def test_nodes_with_new_ids_are_proven_again(tmp_path):
    before, after = Federation(BEHAVIOURS * 2), Federation(BEHAVIOURS * 2)
    before.absent, after.absent = set(range(FIRST + 5, FIRST + 10)), set(range(FIRST, FIRST + 5))
    before.train(SpecShield(secret=b"x"), INITIAL, 2, checkpoint=tmp_path / "state.pt")
    _, history = after.train(SpecShield(), INITIAL, 3, checkpoint=tmp_path / "state.pt")
    assert history[-1].admitted == list(range(FIRST + 5, FIRST + 9))


def test_the_legacy_server_carries_on_too(tmp_path):
    def legacy(rounds, secret, **options):
        strategy = as_legacy(SpecShield(secret=secret, audit_every=2), **options)
        return serve(strategy, list(map(Client, BEHAVIOURS)), rounds)

    first, file = ndarrays_to_parameters([INITIAL["w"]]), tmp_path / "state.pt"
    expected, _ = legacy(5, b"x", initial_parameters=first)
    legacy(2, b"x", checkpoint=file)
    model, history = legacy(5, b"y", checkpoint=file, evaluate_fn=lambda *_: (0.0, {}))
    assert model.tobytes() == expected.tobytes()
    assert [number for number, _ in history.metrics_distributed_fit["num-refused"]] == [3, 4, 5]
    assert [number for number, _ in history.losses_centralized] == [2, 3, 4, 5]


def test_an_adaptive_clipping_norm_is_restored_and_settings_are_not(tmp_path):
    def private(noise):
        return flower.DifferentialPrivacyServerSideAdaptiveClipping(
            flower.FedAvg(), noise, len(BEHAVIOURS), clipped_count_stddev=1.0
        )

    first, second = private(0.01), private(0.02)
    Federation(BEHAVIOURS).train(Screened(first), INITIAL, 2, checkpoint=tmp_path / "state.pt")
    Screened(second).restore(tmp_path / "state.pt")
    assert second.clipping_norm == first.clipping_norm != private(0.01).clipping_norm
    assert second.noise_multiplier == private(0.02).noise_multiplier


def test_state_that_cannot_be_saved_is_refused_before_training_unless_it_saves_itself(tmp_path):
    federation, file, inner = Federation(BEHAVIOURS), tmp_path / "state.pt", SavedQueueing()
    with pytest.raises(HedgerowError, match=r"deque cannot be saved.*state_dict"):
        federation.train(Screened(Queueing()), INITIAL, 2, checkpoint=file)
    assert not federation.received
    federation.train(Screened(SavedQueueing()), INITIAL, 2, checkpoint=file)
    federation.train(Screened(inner), INITIAL, 3, checkpoint=file)
    assert inner.seen == deque([1, 2, 3])


@pytest.mark.parametrize(
    ("strategy", "initial", "rounds", "cause"),
    [
        (Defended("median"), INITIAL, 3, "not median"),
        (Defended("foolsgold"), INITIAL, 3, "of foolsgold around FedAdam, not foolsgold"),
        (Screened(flower.FedYogi(), "foolsgold"), INITIAL, 3, "not foolsgold around FedYogi"),
        (STRATEGIES["fedadam"](), {"w": np.zeros(7)}, 3, "another shape"),
        (STRATEGIES["fedadam"](), INITIAL, 1, "2 rounds are done"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_kept(tmp_path, strategy, initial, rounds, cause):
    file = tmp_path / "state.pt"
    Federation(BEHAVIOURS).train(STRATEGIES["fedadam"](), INITIAL, 2, checkpoint=file)
    saved = file.read_bytes()
    with pytest.raises(HedgerowError, match=cause):
        Federation(BEHAVIOURS).train(strategy, initial, rounds, checkpoint=file)
    assert file.read_bytes() == saved
