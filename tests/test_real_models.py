"""Honest clients, as people really write them, are admitted and get their arrays back intact."""

from contextlib import suppress

import flwr.serverapp.strategy as flower
import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from torch import nn

from hedgerow.errors import NobodyAdmittedError
from hedgerow.layout import Layout
from hedgerow.strategies import Krum, Screened, SpecShield
from tests.federation import FIRST, Federation, Regression

IMAGES, LABELS = load_digits(return_X_y=True)
IMAGES = IMAGES / 16


def network():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Unflatten(1, (1, 8, 8)),
        nn.Conv2d(1, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(288, 10),
    )
    model.register_buffer("mask", torch.tensor([True, False]))
    model.register_buffer("codes", torch.tensor([1, 200], dtype=torch.uint8))
    return model


class TorchClient:
    """`keeps` are the arrays that it does not take from the server."""

    def __init__(
        self, index, optimizer, wire=torch.float32, frozen=False, persistent=False, keeps=()
    ):
        self.images, self.labels = (
            torch.tensor(IMAGES[index::6]).float(),
            torch.tensor(LABELS[index::6]),
        )
        self.model, self.wire, self.keeps = network(), wire, keeps
        self.model[1].requires_grad_(not frozen)
        self.make, self.optimizer = (
            optimizer,
            optimizer(self.model.parameters()) if persistent else None,
        )
        torch.manual_seed(index)

    def export(self):
        state = self.model.state_dict().items()
        return {
            k: (v.to(self.wire) if v.is_floating_point() else v).numpy().copy() for k, v in state
        }

    def __call__(self, arrays):
        taken = {k: torch.tensor(v) for k, v in arrays.items() if not k.startswith(self.keeps)}
        self.model.load_state_dict(taken, strict=False)
        optimizer = self.optimizer or self.make(self.model.parameters())
        for batch in torch.randperm(len(self.labels)).tensor_split(10):
            optimizer.zero_grad()
            nn.functional.cross_entropy(
                self.model(self.images[batch]), self.labels[batch]
            ).backward()
            optimizer.step()
        return self.export()


def sgd(parameters):
    return torch.optim.SGD(parameters, 0.03, momentum=0.9)


def adam(parameters):
    return torch.optim.Adam(parameters, 0.005)


def accuracy(arrays):
    model = network().eval()
    model.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    return (model(torch.tensor(IMAGES).float()).argmax(1).numpy() == LABELS).mean()


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": sgd},
        {"optimizer": adam},
        {"optimizer": sgd, "wire": torch.float16},
        {"optimizer": sgd, "wire": torch.float64},
        {"optimizer": adam, "frozen": True},
        {"optimizer": adam, "persistent": True},
        {"optimizer": sgd, "persistent": True},
        {"optimizer": sgd, "keeps": ("2.",)},
    ],
    ids=[
        "momentum",
        "adam",
        "float16",
        "float64",
        "frozen",
        "own adam",
        "own momentum",
        "own batchnorm",
    ],
)
def test_torch_clients_are_admitted(options):
    clients = [TorchClient(index, **options) for index in range(5)]
    start = clients[0].export()
    idle = [lambda model: model]
    model, history = Federation(clients + idle).train(
        SpecShield(secret=b"x", audit_every=3), start, 6
    )
    assert [list(verdicts.refused) for verdicts in history] == [[FIRST + 5]] * 6
    assert {k: (a.dtype, a.shape) for k, a in model.items()} == {
        k: (a.dtype, a.shape) for k, a in start.items()
    }
    assert (model["mask"].tolist(), model["codes"].tolist()) == ([True, False], [1, 200])
    assert (model["1.weight"] == start["1.weight"]).all() == options.get("frozen", False)
    assert accuracy(model) > 0.9


def test_a_server_optimiser_does_not_touch_running_statistics():
    clients, last = [TorchClient(index, sgd) for index in range(3)], []
    watched = [
        lambda model, client=client: last.append(client(model)) or last[-1] for client in clients
    ]
    model, _ = Federation(watched).train(Screened(flower.FedAdam(eta=1.0)), clients[0].export(), 2)
    for name in ("2.running_var", "2.num_batches_tracked"):
        assert (model[name] == np.median([reply[name] for reply in last[-3:]], axis=0)).all()
    assert (model["2.num_batches_tracked"].shape, model["2.num_batches_tracked"].dtype) == (
        (),
        np.int64,
    )


def test_batchnorm_is_recognised_among_numbered_arrays():
    named = TorchClient(0, sgd).export()
    numbered = {str(index): array for index, array in enumerate(named.values())}
    assert [s.is_weight for s in Layout.of(numbered).slots] == [
        s.is_weight for s in Layout.of(named).slots
    ]


def test_users_choose_which_arrays_are_scored():
    def client(weight, statistic):
        return lambda model: {"w": np.array([weight]), "stat": np.array([statistic])}

    grid = Federation(
        [client(1.0, 0.0), client(1.1, 1e6), client(1.2, 2e6), client(9.0, 1.0), client(8.0, 2.0)]
    )
    start = {"w": np.zeros(1), "stat": np.zeros(1)}
    chosen = [
        grid.train(Krum(num_malicious_nodes=1, unscored=names), start, 1)[0]["w"][0]
        for names in ([], ["stat"])
    ]
    assert chosen == [8.0, 1.1]


def converging(index, **options):
    def fit(arrays):
        model = LogisticRegression(max_iter=1000, **options)
        model.coef_, model.intercept_ = arrays["w"].copy(), arrays["b"].copy()
        model.fit(IMAGES[index::6], LABELS[index::6])
        return {"w": model.coef_, "b": model.intercept_}

    return fit


@pytest.mark.parametrize("options", [{}, {"warm_start": True}, {"warm_start": True, "C": 100.0}])
def test_clients_that_train_to_convergence_are_admitted(options):
    start = {"w": np.zeros((10, 64)), "b": np.zeros(10)}
    constant = [lambda model: {"w": start["w"] + 50, "b": start["b"]}]
    strategy = SpecShield(secret=b"x")
    model, history = Federation([converging(i, **options) for i in range(5)] + constant).train(
        strategy, start, 3
    )
    assert all(set(verdicts.refused) <= {FIRST + 5} for verdicts in history)
    assert ((IMAGES @ model["w"].T + model["b"]).argmax(1) == LABELS).mean() > 0.93
    if not options:
        assert history[-1].stand_in == "median"
        assert history[-1].metrics()["probes uninformative, judged by median"] == 1


@pytest.mark.parametrize("fraction", [1.0, 0.1])
def test_attackers_cannot_switch_the_probes_off_even_by_filling_the_sample(fraction):
    task = Regression()
    grid, strategy = (
        Federation([task.honest] * 2 + [task.constant] * 18),
        SpecShield(fraction_train=fraction, secret=b"x"),
    )
    with suppress(NobodyAdmittedError):
        grid.train(strategy, task.initial, 6)
    assert [verdicts.stand_in for verdicts in strategy.history.values()] == [None] * 6
    assert all(
        node < FIRST + 2 for verdicts in strategy.history.values() for node in verdicts.admitted
    )


def test_noisy_honest_clients_are_waited_for_before_the_probes_are_given_up():
    generator = np.random.default_rng(0)

    def noisy(model):
        return {"w": model["w"] + 0.02 * (1 - model["w"]) + generator.normal(0, 0.06, 10)}

    grid, strategy = Federation([noisy] * 4 + [Regression().constant] * 6), SpecShield(secret=b"x")
    with suppress(NobodyAdmittedError):
        grid.train(strategy, {"w": np.zeros(10)}, 3)
    assert all(
        node < FIRST + 4 for verdicts in strategy.history.values() for node in verdicts.admitted
    )


@pytest.mark.parametrize("declared", [False, True])
def test_a_faked_response_does_not_oust_converged_clients(declared):
    def converged(model):
        return {"w": np.ones(100)}

    def fake(model):
        return {"w": model["w"] / 2 - 50}

    grid = Federation([converged] * 5 + [fake if declared else converged])

    def turn(number):
        if number == 1:
            grid.behaviours[5] = fake

    model, history = grid.train(
        SpecShield(converging=declared), {"w": np.zeros(100)}, 6, between=turn
    )
    assert (model["w"].max(), model["w"].min(), history[-1].stand_in) == (1, 1, "median")
