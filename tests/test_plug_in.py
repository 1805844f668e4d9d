"""Our strategies in other people's Flower projects."""

import inspect
import subprocess
import sys

import flwr.serverapp.strategy as flower
import numpy as np
import pytest
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp.mod import adaptiveclipping_mod, fixedclipping_mod
from flwr.serverapp.strategy.multikrum import select_multikrum

from hedgerow import strategies as ours
from hedgerow.attacks import ATTACKS
from hedgerow.client_app import attack_mod
from hedgerow.defenses import DEFENSES
from hedgerow.errors import ConditionError, HedgerowError
from hedgerow.strategies import AttributedGrid, Defended, Screened, SpecShield
from tests.bad_replies import BAD_REPLIES, claims
from tests.federation import FIRST, Federation, Regression, arrays_of, content, record

START = {"w": np.zeros(40, np.float32), "b": np.zeros(2, np.float32)}
SPREAD = 1 + 0.1 * np.random.default_rng(0).normal(size=(11, 40)).astype(np.float32)
HONEST = [lambda m, goal=goal: {"w": (m["w"] + goal) / 2, "b": m["b"] + 0.1} for goal in SPREAD]


def evaluate_trusted(arrays):
    error = np.abs(arrays["w"].numpy() - 1.0).mean(dtype=float)
    return error, 1 / (1 + error)


TRUSTED = {
    "train_trusted": lambda arrays: record(HONEST[0](arrays_of(arrays))),
    "evaluate_trusted": evaluate_trusted,
}
STRATEGIES = {
    **{
        name: lambda n=name: Defended(n, secret=b"x", **TRUSTED)
        for name in DEFENSES
        if name not in ("fedavg", "oracle")
    },
    "Krum": lambda: ours.Krum(num_malicious_nodes=1),
    "MultiKrum": lambda: ours.MultiKrum(num_malicious_nodes=1, num_nodes_to_select=5),
    "Bulyan": lambda: ours.Bulyan(num_malicious_nodes=1),
    "FedMedian": ours.FedMedian,
    "FedTrimmedAvg": ours.FedTrimmedAvg,
    "Screened(FedAvg)": lambda: Screened(flower.FedAvg()),
    "Screened(FedAdam)": lambda: Screened(flower.FedAdam()),
    "Screened(FedProx)": lambda: Screened(flower.FedProx(proximal_mu=0.1)),
    "Screened(FedAdam, median)": lambda: Screened(flower.FedAdam(), "median"),
    "Screened(SpecShield)": lambda: Screened(SpecShield(secret=b"x")),
    "Screened(private)": lambda: Screened(
        flower.DifferentialPrivacyServerSideFixedClipping(flower.FedAvg(), 0.01, 5.0, 12)
    ),
}


def with_extra_records(model):
    reply = content(HONEST[0](model), loss=[1e300], extra=float("nan"))
    reply.update(
        {"more": record({"x": np.ones(3)}), "notes": ConfigRecord({"a": "b"}), "m": MetricRecord()}
    )
    return reply


SUBTLE = {
    "huge": lambda m: {**m, "w": m["w"] + np.float32(1e30)},
    "largest": lambda m: {**m, "w": np.full(40, -3e38, np.float32)},
    "reordered": lambda m: dict(reversed(HONEST[0](m).items())),
    "extra records": with_extra_records,
    "greedy": lambda m: claims(10**11)({**m, "w": m["w"] - 0.3}),
    "duplicate": HONEST[0],
}


@pytest.mark.parametrize("name", STRATEGIES)
def test_no_single_bad_reply_crashes_or_corrupts_any_strategy(name):
    # Malformed replies all end at the shared screen, so each is tried at one end, by turns.
    cases = [
        (fault, behave, i % 2 * 11) for i, (fault, (behave, _)) in enumerate(BAD_REPLIES.items())
    ]
    cases += [(fault, behave, place) for fault, behave in SUBTLE.items() for place in (0, 11)]
    for fault, behave, place in cases:
        grid, strategy = Federation([*HONEST[:place], behave, *HONEST[place:]]), STRATEGIES[name]()
        asked = sorted(
            strategy.configure_train(1, record(START), ConfigRecord(), grid),
            key=lambda m: m.metadata.dst_node_id,
        )
        replies = grid.send_and_receive(asked)
        arrays, metrics = strategy.aggregate_train(
            1, replies + [replies[place]] * (fault == "duplicate")
        )
        model = arrays_of(arrays)
        assert {key: (a.shape, a.dtype) for key, a in model.items()} == {
            key: (a.shape, a.dtype) for key, a in START.items()
        }
        assert np.abs(model["w"]).max() < 1, fault
        assert metrics.get("loss", 1) == pytest.approx(1), fault
        if fault not in SUBTLE:
            assert BAD_REPLIES[fault][1] in strategy.verdicts.refused[FIRST + place], fault


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Krum", {"num_malicious_nodes": 2}),
        ("MultiKrum", {"num_malicious_nodes": 2, "num_nodes_to_select": 4}),
        ("Bulyan", {"num_malicious_nodes": 1, "selection_rule": select_multikrum}),
        ("FedMedian", {}),
        ("FedTrimmedAvg", {"beta": 0.3}),
    ],
)
def test_drop_ins_take_flowers_arguments_and_give_its_result(name, arguments):
    bound = inspect.signature(getattr(flower, name)).bind(**arguments)
    bound.apply_defaults()
    theirs, _ = Federation(HONEST).train(getattr(flower, name)(**arguments), START, 2)
    for strategy in (getattr(ours, name)(**arguments), getattr(ours, name)(*bound.args)):
        assert Federation(HONEST).train(strategy, START, 2)[0]["w"] == pytest.approx(
            theirs["w"], abs=1e-6
        )
    with pytest.raises(TypeError, match="fraction_fit"):
        getattr(ours, name)(fraction_fit=1)


@pytest.mark.parametrize(
    "make", [flower.FedAvg, flower.FedAdam, flower.FedYogi, lambda: flower.FedProx(proximal_mu=0.1)]
)
def test_screening_changes_nothing_among_honest_clients(make):
    clients = [
        lambda m, h=h, n=n: content(h(m), **{"num-examples": 5 + n}) for n, h in enumerate(HONEST)
    ]
    plain, screened = (
        Federation(clients).train(s, START, 3)[0] for s in (make(), Screened(make()))
    )
    assert screened["w"] == pytest.approx(plain["w"], abs=1e-5)


def test_specshield_can_guard_a_server_optimiser():
    task = Regression()
    grid = Federation([task.honest] * 2 + [task.drifting] * 6)
    model, history = grid.train(
        Screened(flower.FedAvgM(server_momentum=0.3), "specshield", secret=b"x"), task.initial, 10
    )
    assert history[-1].admitted == [FIRST, FIRST + 1]
    assert model["w"] == pytest.approx(1, abs=0.4)


def test_a_failed_condition_is_an_error_that_names_it():
    with pytest.raises(ConditionError, match=r"n >= 4f \+ 3, but n = 11, f = 3"):
        Federation(HONEST).train(ours.Bulyan(num_malicious_nodes=3), START, 1)


def test_verdicts_arrive_as_metrics_and_as_an_object():
    strategy = ours.FedMedian()
    result = strategy.start(Federation([*HONEST, BAD_REPLIES["nan"][0]]), record(START), 2)
    assert strategy.history[1].by_reason() == {"array 'w' is not finite": [FIRST + 11]}
    assert result.train_metrics_clientapp[2]["refused: array 'w' is not finite"] == [FIRST + 11]


@pytest.mark.parametrize("make", [ours.FedMedian, lambda: Screened(flower.FedAvg())])
@pytest.mark.parametrize(
    "lie",
    [
        {"loss": 1e30},
        {"loss": float("nan")},
        {"loss": [1, 2], "x": 1},
        {"loss": 9, "num-examples": 0},
        {"loss": 0, "num-examples": 10**9},
    ],
)
def test_one_liar_cannot_own_the_evaluation(make, lie):
    grid, strategy = Federation(HONEST), make()
    asked = list(strategy.configure_evaluate(1, record(START), ConfigRecord(), grid))
    replies = grid.send_and_receive(asked)
    replies[0].content["m"].update(lie)
    assert strategy.aggregate_evaluate(1, replies)["loss"] == pytest.approx(1, abs=0.1)


def test_only_clients_that_specshield_admitted_are_heard_in_evaluation():
    task, strategy = Regression(), SpecShield(fraction_train=0.5, secret=b"x")
    grid = Federation([task.honest] * 3 + [task.drifting] * 7)
    grid.train(strategy, task.initial, 2)
    replies = grid.send_and_receive(
        strategy.configure_evaluate(3, record(START), ConfigRecord(), grid)
    )
    for reply in replies[3:]:
        reply.content["m"]["loss"] = 0.0
    assert strategy.aggregate_evaluate(3, replies)["loss"] == 1


PRIVATE = {
    "server, fixed": (
        lambda s: flower.DifferentialPrivacyServerSideFixedClipping(s, 0.01, 9.0, 4),
        [],
    ),
    "server, adaptive": (
        lambda s: flower.DifferentialPrivacyServerSideAdaptiveClipping(s, 0.01, 4, 9.0),
        [],
    ),
    "client, fixed": (
        lambda s: flower.DifferentialPrivacyClientSideFixedClipping(s, 0.01, 9.0, 4),
        [fixedclipping_mod],
    ),
    "client, adaptive": (
        lambda s: flower.DifferentialPrivacyClientSideAdaptiveClipping(s, 0.01, 4, 9.0),
        [adaptiveclipping_mod],
    ),
}


@pytest.mark.parametrize("kind", PRIVATE)
def test_privacy_wrappers_compose_or_say_why_not(kind):
    (wrap, mods), task = PRIVATE[kind], Regression()
    grid = Federation([task.honest] * 3 + [BAD_REPLIES["crash"][0]], mods)
    model, history = grid.train(Screened(wrap(flower.FedAvg())), task.initial, 8)
    assert (model["w"].mean() > 0.6, list(history[-1].refused)) == (True, [FIRST + 3])

    grid = Federation([task.honest] * 3 + [task.drifting], mods)
    with pytest.raises(HedgerowError, match="do not give the privacy"):
        grid.train(wrap(SpecShield()), task.initial, 1)
    assert not grid.received

    shield = SpecShield(secret=b"x", noise_without_privacy=True)
    model, _ = grid.train(wrap(shield), task.initial, 8)
    assert (model["w"].mean() > 0.6, list(shield.verdicts.refused)) == (True, [FIRST + 3])
    for build in (
        lambda: Screened(wrap(SpecShield())),
        lambda: Screened(wrap(Screened(flower.FedAvg(), "krum"))),
        lambda: Screened(wrap(flower.FedAvg()), "krum"),
    ):
        with pytest.raises(HedgerowError, match="do not give the privacy"):
            build()


def test_under_privacy_updates_are_clipped_again_and_the_refused_count_as_zero():
    def private():
        return Screened(
            flower.DifferentialPrivacyClientSideFixedClipping(flower.FedAvg(), 0.0, 9.0, 3)
        )

    grid = Federation(
        [lambda m: {**m, "w": m["w"] + 1}, lambda m: {**m, "w": m["w"] + 2}, lambda m: {}]
    )
    model, [verdicts] = grid.train(private(), START, 1)
    assert model["w"][0] == pytest.approx((1 + 9 / 40**0.5 + 0) / 3)
    assert list(verdicts.refused) == [FIRST + 2]
    with pytest.raises(HedgerowError, match="without noise"):
        grid.train(private(), {**START, "bn.running_var": np.ones(2)}, 1)


def test_a_refused_client_does_not_repeat_anothers_clipping_bit():
    def next_norm(bit):
        wrapper = flower.DifferentialPrivacyClientSideAdaptiveClipping(flower.FedAvg(), 0.0, 4, 9.0)
        clients = [lambda m: content(m, norm_bit=bit), lambda m: content(m, norm_bit=0)] + [
            lambda m: {}
        ] * 2
        wrapper.clipped_count_stddev = 0.0
        Federation(clients).train(Screened(wrapper), START, 1)
        return wrapper.clipping_norm

    assert np.log(next_norm(0) / next_norm(1)) == pytest.approx(0.2 / 4)


@pytest.mark.parametrize("name", ["dnc", "caf", "geometric-median", "specshield"])
def test_a_float64_update_too_large_to_square_is_dropped(name):
    start = {key: array.astype(float) for key, array in START.items()}
    _, [verdicts] = Federation([*HONEST, lambda m: {**m, "w": m["w"] + 1e200}]).train(
        Defended(name), start, 1
    )
    assert verdicts.refused[FIRST + 11] == "its update overflows"


def test_a_lone_update_among_zeros_does_not_set_its_own_limit():
    model, _ = Federation([dict] * 7 + [SUBTLE["huge"]]).train(Screened(flower.FedAvg()), START, 1)
    assert not model["w"].any()


def test_an_attributed_grid_undoes_a_forged_sender():
    class Forging(Federation):
        def pull_messages(self, message_ids):
            replies = super().pull_messages(message_ids)
            replies[0].metadata.__dict__["_src_node_id"] = FIRST
            return replies

    grid = AttributedGrid(Forging(HONEST))
    replies = grid.send_and_receive(
        [Message(RecordDict({"arrays": record(START)}), n, "train") for n in (3, 4)]
    )
    assert [reply.metadata.src_node_id for reply in replies] == [3, 4]


@pytest.mark.parametrize(
    "name",
    [
        n
        for n, a in ATTACKS.items()
        if "central" in a.modes()
        and not (a.poisons_data or a.rehearses)
        and n not in ("none", "mimic")
    ],
)
def test_attack_mod_corrupts_the_partitions_that_it_is_given(name):
    def echo_one(model):
        return {
            "w": model["w"] + generator.normal(1, 0.2, (4, 5)).astype(np.float32),
            "n": model["n"],
        }

    generator, start = (
        np.random.default_rng(0),
        {"w": np.zeros((4, 5), np.float32), "n": np.array(3)},
    )
    surrogate = record({**start, "w": start["w"] - 9})
    options = {"z": 3.0} if name == "lie" else {}
    grid = Federation(
        [echo_one] * 2, [attack_mod(name, partitions=[1], seed=0, surrogate=surrogate, **options)]
    )
    for number in (1, 2):
        request = RecordDict(
            {
                "arrays": record({**start, "w": start["w"] + number}),
                "c": ConfigRecord({"server-round": number}),
            }
        )
        honest, malicious = (
            arrays_of(r.content["arrays"])
            for r in grid.send_and_receive([Message(request, n, "train") for n in (2, 3)])
        )
    assert honest["w"].mean() == pytest.approx(3, abs=0.15)
    assert np.abs(malicious["w"] - 3).mean() > 0.17
    assert (malicious["w"].dtype, malicious["n"]) == (np.float32, 3)


def test_attack_mod_can_answer_probes_honestly_and_refuses_what_it_cannot_do():
    task = Regression()
    grid = Federation(
        [task.honest] * 4,
        [
            attack_mod("sign-flip", partitions=[0]),
            attack_mod("sign-flip", partitions=[1], probe_aware=True),
        ],
    )
    _, [verdicts] = grid.train(SpecShield(secret=b"x"), task.initial, 1)
    assert [verdicts.notes[FIRST + n]["passed"] for n in range(3)] == [False, True, True]
    with pytest.raises(HedgerowError, match="training data"):
        attack_mod("badnets")


def test_importing_changes_no_global_state():
    script = """
import logging, os, random, sys, warnings
import flwr.serverapp.strategy, flwr.server, numpy, torch

def state():
    loggers = [logging.getLogger(name) for name in (None, "flwr")]
    return (
        [(logger.level, logger.handlers[:], logger.propagate) for logger in loggers],
        random.getstate(), numpy.random.get_state()[1].tobytes(), torch.get_rng_state().tolist(),
        dict(os.environ), warnings.filters[:], numpy.geterr(), torch.get_num_threads(),
        torch.get_default_dtype(), torch.is_grad_enabled(), sys.excepthook,
    )

before = state()
import hedgerow.strategies, hedgerow.client_app
assert state() == before
assert not {"sklearn", "ray", "networkx", "torchvision"} & sys.modules.keys()
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
