"""Softmax regression in NumPy, with `server_fn` and `NumPyClient`. Two of eight clients attack."""

import numpy as np
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerAppComponents, ServerConfig
from flwr.serverapp import ServerApp
from scipy.special import softmax
from sklearn.datasets import load_digits

from hedgerow.client_app import attack_mod
from hedgerow.strategies import SpecShield, as_legacy

CLIENTS, TEST_IMAGES = 8, 300


def digits(rows):
    images, labels = load_digits(return_X_y=True)
    return images[rows] / 8 - 1, labels[rows]


class Client(NumPyClient):
    def __init__(self, partition):
        self.images, self.labels = digits(slice(TEST_IMAGES + partition, None, CLIENTS))

    def fit(self, parameters, config):
        [weights] = parameters
        for _ in range(20):
            errors = softmax(self.images @ weights.T, axis=1) - np.eye(10)[self.labels]
            weights = weights - 0.2 * errors.T @ self.images / len(errors)
        return [weights], len(self.labels), {}


def client_fn(context):
    return Client(context.node_config["partition-id"]).to_client()


def server_fn(context):
    shield = SpecShield(fraction_evaluate=0.0, min_available_nodes=CLIENTS)

    def evaluate(server_round, parameters, config):
        images, labels = digits(slice(TEST_IMAGES))
        accuracy = ((images @ parameters[0].T).argmax(1) == labels).mean()
        print(f"accuracy {accuracy:.3f}, refused {len(shield.verdicts.refused)}")

    initial = ndarrays_to_parameters([np.zeros((10, 64))])
    strategy = as_legacy(shield, initial_parameters=initial, evaluate_fn=evaluate)
    return ServerAppComponents(strategy=strategy, config=ServerConfig(context.run_config["rounds"]))


server = ServerApp(server_fn=server_fn)
client = ClientApp(client_fn=client_fn, mods=[attack_mod("sign-flip", partitions=[0, 1])])
