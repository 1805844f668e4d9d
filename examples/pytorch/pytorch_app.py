"""A PyTorch network with BatchNorm and Adam. Five of its eight clients attack."""

import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from sklearn.datasets import load_digits
from torch import nn

from hedgerow.client_app import attack_mod
from hedgerow.strategies import SpecShield  # in place of Flower's FedAvg

CLIENTS, TEST_IMAGES = 8, 300

server = ServerApp()
client = ClientApp(mods=[attack_mod("sign-flip", partitions=range(5))])


def digits():
    images, labels = load_digits(return_X_y=True)
    return torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)


def network(arrays=None):
    model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 10))
    if arrays:
        model.load_state_dict(arrays.to_torch_state_dict())
    return model


@client.train()
def train(message, context):
    first = TEST_IMAGES + context.node_config["partition-id"]
    images, labels = (column[first::CLIENTS] for column in digits())
    model = network(message.content["arrays"])
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for batch in torch.randperm(len(labels)).tensor_split(10):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    metrics = MetricRecord({"num-examples": len(labels)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@server.main()
def main(grid, context):
    strategy = SpecShield(fraction_evaluate=0.0, min_available_nodes=CLIENTS)
    initial = ArrayRecord(network().state_dict())
    result = strategy.start(grid, initial, num_rounds=context.run_config["rounds"])

    images, labels = (column[:TEST_IMAGES] for column in digits())
    accuracy = (network(result.arrays).eval()(images).argmax(1) == labels).float().mean()
    print(f"accuracy {accuracy:.3f}, refused {len(strategy.verdicts.refused)}")
