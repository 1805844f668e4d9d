"""Faults that users have met in federated-learning libraries, each tried on Hedgerow."""

import random
import subprocess
import sys
import tracemalloc

import flwr.serverapp.strategy as flower
import numpy as np
import pytest
import torch
from flwr.app import ConfigRecord
from scipy.spatial.distance import cdist

from hedgerow.defenses import Inbox
from hedgerow.errors import HedgerowError, NobodyAdmittedError
from hedgerow.strategies import Defended, FedMedian, Krum, Screened
from tests.bad_replies import claims
from tests.federation import Federation, arrays_of, record
from tests.test_catalogue import PASSIVE, UPDATES, apply
from tests.test_plug_in import HONEST, START


def test_a_total_weight_of_zero_crashes_nothing():
    with pytest.raises(NobodyAdmittedError, match="not a positive number"):
        Federation([claims(0)] * 3).train(Screened(flower.FedAvg()), START, 1)


def test_a_strategy_that_overflows_publishes_no_model():
    with pytest.raises(NobodyAdmittedError, match="not finite"):
        Federation(HONEST).train(Screened(flower.FedAdam(eta=1e300)), START, 1)


def test_server_momentum_cannot_make_a_variance_negative():
    start = {"w": np.zeros(3), "bn.running_var": np.ones(3)}
    clients = [lambda m: {"w": m["w"] + 1, "bn.running_var": m["bn.running_var"] / 10}] * 2
    model, _ = Federation(clients).train(Screened(flower.FedAvgM(server_momentum=0.9)), start, 3)
    assert model["bn.running_var"] == pytest.approx(0.001)


def test_a_large_counter_does_not_decide_distances():
    clients = [
        lambda m, w=w, n=n: {"w": np.array([w]), "batches": np.array(n)}
        for w, n in ((1.0, 10), (1.1, 9000), (1.2, 70_000), (50.0, 20), (-50.0, 30))
    ]
    model, _ = Federation(clients).train(
        Krum(num_malicious_nodes=1), {"w": np.zeros(1), "batches": np.array(0)}, 1
    )
    assert (model["w"][0], model["batches"]) == (1.1, 9000)


@pytest.mark.parametrize(
    "make", [lambda: Defended("dnc", secret=b"x"), lambda: Screened(flower.FedAvg())]
)
def test_arrival_order_changes_not_one_bit(make):
    results = set()
    for seed in range(3):
        grid, strategy = Federation(HONEST), make()
        replies = grid.send_and_receive(
            strategy.configure_train(1, record(START), ConfigRecord(), grid)
        )
        random.Random(seed).shuffle(replies)
        results.add(arrays_of(strategy.aggregate_train(1, replies)[0])["w"].tobytes())
    assert len(results) == 1


def test_one_secret_also_fixes_the_sampling():
    def samples(secret):
        _, history = Federation(HONEST).train(
            FedMedian(fraction_train=0.4, secret=secret), START, 4
        )
        return [verdicts.admitted for verdicts in history]

    assert samples(b"a") == samples(b"a") != samples(b"b")


def test_replies_are_copied_only_once():
    start = {"w": np.zeros(200_000, np.float32)}
    grid, strategy = Federation([dict] * 20), FedMedian()
    replies = grid.send_and_receive(
        strategy.configure_train(1, record(start), ConfigRecord(), grid)
    )
    tracemalloc.start()  # it sees NumPy's arrays, and so the decoding of replies
    strategy.aggregate_train(1, replies)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * 20 * start["w"].nbytes


def test_a_simulation_needs_no_ray(tmp_path):
    script = (
        "import sys; sys.modules['ray'] = None\n"
        "from hedgerow.cli import app\n"
        f"app(['run', '--set', 'rounds=1', '--out', {str(tmp_path)!r}])"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=False).returncode
        == 0
    )


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1000, 1), (0, 1e-25), (0, 1e25)])
def test_fast_distances_stay_accurate(offset, scale):
    updates = scale * (offset + torch.randn(8, 20_000, generator=torch.Generator().manual_seed(0)))
    expected = cdist(updates.double(), updates.double(), "sqeuclidean")
    assert Inbox.at_server(updates).distances()[0].numpy() == pytest.approx(
        expected, rel=1e-4, abs=0
    )


def test_verdicts_and_ground_truth_use_the_same_ids_on_any_packing(run):
    summary = run(
        {
            "attack.nodes": "3,17",
            "attack.name": "gaussian",
            "defense.name": "multi-krum",
            "defense.assumed-count": 2,
            "rounds": 2,
        },
        hosts=3,
    ).summary
    assert list(summary["refused"]) == ["3", "17"]


def test_the_assumed_share_is_apart_from_the_true_one(run):
    summary = run(
        {
            "attack.name": "none",
            "defense.name": "multi-krum",
            "defense.assumed-fraction": 0.3,
            "rounds": 1,
        }
    ).summary
    assert (summary["attackers"], summary["fpr"]) == ([], 0.3)


def test_fltrust_without_trusted_data_is_an_error():
    with pytest.raises(HedgerowError, match="train_trusted"):
        Federation(HONEST).train(Defended("fltrust"), START, 1)


@pytest.mark.parametrize("name", [name for name in PASSIVE if name != "fedavg"])
def test_no_defence_is_quietly_the_mean(name):
    assert np.abs(apply(name).aggregate.numpy() - UPDATES.mean(0)).mean() > 0.03
