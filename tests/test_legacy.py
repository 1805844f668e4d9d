"""`as_legacy` under Flower's own legacy server, with `NumPyClient`s."""

import flwr.serverapp.strategy as flower
import numpy as np
import pytest
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import Server, SimpleClientManager
from flwr.server.compat.grid_client_proxy import GridClientProxy

from hedgerow.server_app.grids.local import LocalGrid
from hedgerow.strategies import FedMedian, Screened, SpecShield, as_legacy
from tests.federation import FIRST, Regression

START = np.zeros(200, np.float32)


class Client(NumPyClient):
    def __init__(self, behave, examples=10, first=START, loss=0.5):
        self.behave, self.examples, self.first, self.loss = behave, examples, first, loss

    def get_parameters(self, config):
        return [self.first]

    def fit(self, parameters, config):
        return (
            [self.behave({"w": parameters[0]})["w"]],
            self.examples,
            {"lr": config.get("lr", 0), "note": "text"},
        )

    def evaluate(self, parameters, config):
        return self.loss, self.examples, {"accuracy": 0.9}


def serve(strategy, clients, rounds=1):
    app = ClientApp(
        client_fn=lambda context: clients[context.node_config["partition-id"]].to_client()
    )
    grid, manager = LocalGrid(app, len(clients)), SimpleClientManager()
    for node in grid.get_node_ids():
        manager.register(GridClientProxy(node, grid, grid.run.run_id))
    server = Server(client_manager=manager, strategy=strategy)
    history, _ = server.fit(rounds, timeout=None)
    return parameters_to_ndarrays(server.parameters)[0], history


def test_specshield_probes_legacy_clients_and_reports_in_their_history():
    clients = [Client(Regression().honest) for _ in range(2)] + [
        Client(Regression().drifting, loss=1e9)
    ] * 4
    strategy = as_legacy(
        SpecShield(secret=b"x"),
        initial_parameters=ndarrays_to_parameters([START]),
        on_fit_config_fn=lambda number: {"lr": number / 10},
        evaluate_fn=lambda number, arrays, config: (float(np.abs(arrays[0] - 1).mean()), {}),
    )
    _, history = serve(strategy, clients, rounds=10)
    assert history.losses_centralized[-1][1] < 0.2
    assert history.losses_distributed[-1] == (10, 0.5)
    fitted = history.metrics_distributed_fit
    assert fitted["lr"][2] == (3, 0.3)
    assert fitted["refused: does not respond to probes"][-1] == (10, "[4, 5, 6, 7]")


@pytest.mark.parametrize("make", [FedMedian, lambda: Screened(flower.FedAvg())])
def test_bad_legacy_clients_are_dropped_and_cannot_supply_the_first_model(make):
    def step(model):
        return {"w": model["w"] + 1}

    bad = [Client(lambda m: 1 / 0, first=START + 1e9), Client(step, examples=0, first=START[:3])]
    strategy = make()
    model, _ = serve(as_legacy(strategy), [*bad, *[Client(step)] * 3])
    assert model == pytest.approx(1)
    assert "ZeroDivisionError" in strategy.verdicts.refused[FIRST]
    assert "num-examples" in strategy.verdicts.refused[FIRST + 1]


def test_a_round_of_zero_weights_leaves_the_model_as_it_was():
    model, _ = serve(as_legacy(Screened(flower.FedAvg())), [Client(dict, examples=0)] * 3)
    assert (model == START).all()
