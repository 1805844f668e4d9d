"""Logistic regression, trained to convergence. Two of its eight clients attack.

Such clients return the same model whatever they are sent, so probes tell nothing about them.
SpecShield says so in the log, and judges by the median.
"""

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from hedgerow.client_app import attack_mod
from hedgerow.strategies import SpecShield  # in place of Flower's FedAvg

CLIENTS, TEST_IMAGES = 8, 300

server = ServerApp()
client = ClientApp(mods=[attack_mod("gaussian", partitions=[0, 1], std=10.0)])


@client.train()
def train(message, context):
    first = TEST_IMAGES + context.node_config["partition-id"]
    images, labels = (column[first::CLIENTS] for column in load_digits(return_X_y=True))
    model = LogisticRegression(warm_start=True, max_iter=1000)
    model.coef_, model.intercept_ = message.content["arrays"].to_numpy_ndarrays()
    model.fit(images / 16, labels)
    metrics = MetricRecord({"num-examples": len(labels)})
    content = RecordDict(
        {"arrays": ArrayRecord([model.coef_, model.intercept_]), "metrics": metrics}
    )
    return Message(content, reply_to=message)


@server.main()
def main(grid, context):
    strategy = SpecShield(fraction_evaluate=0.0, min_available_nodes=CLIENTS)
    initial = ArrayRecord([np.zeros((10, 64)), np.zeros(10)])
    result = strategy.start(grid, initial, num_rounds=context.run_config["rounds"])

    images, labels = (column[:TEST_IMAGES] for column in load_digits(return_X_y=True))
    weights, biases = result.arrays.to_numpy_ndarrays()
    accuracy = ((images / 16 @ weights.T + biases).argmax(1) == labels).mean()
    print(f"accuracy {accuracy:.3f}, refused {len(strategy.verdicts.refused)}")
