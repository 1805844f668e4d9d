"""FedAvg on MNIST in the style of Flower's PyTorch quickstart.

It is spared the quickstart's costliest habits: the images lie ready as tensors, an actor reads
each partition once, and only the server evaluates.
"""

import json
import time
from functools import cache
from pathlib import Path

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from hedgerow.tasks.models import MODELS

client = ClientApp()
server = ServerApp()


@cache
def examples(folder: str, name: object) -> TensorDataset:
    return TensorDataset(*torch.load(Path(folder, f"{name}.pt")))


def network(name: str, arrays: ArrayRecord) -> torch.nn.Module:
    model = MODELS[name]((1, 28, 28), 10)
    model.load_state_dict(arrays.to_torch_state_dict())
    return model


@client.train()
def train(message: Message, context: Context) -> Message:
    config = context.run_config
    model = network(config["model"], message.content["arrays"])
    own = examples(config["folder"], context.node_config["partition-id"])
    loader = DataLoader(own, batch_size=config["batch-size"], shuffle=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=config["lr"])
    for _ in range(config["epochs"]):
        for inputs, labels in loader:
            optimizer.zero_grad()
            cross_entropy(model(inputs), labels).backward()
            optimizer.step()
    metrics = MetricRecord({"num-examples": len(own)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    config, times = context.run_config, []
    test = examples(config["folder"], "test")

    @torch.no_grad()
    def evaluate(number: int, arrays: ArrayRecord) -> MetricRecord:
        model, loader = network(config["model"], arrays), DataLoader(test, batch_size=500)
        correct = sum(int((model(inputs).argmax(1) == labels).sum()) for inputs, labels in loader)
        scores = {"accuracy": correct / len(test)}
        times.append(time.perf_counter())
        if number:
            with Path(config["out"], "rounds.jsonl").open("a") as log:
                print(json.dumps(scores | {"seconds": times[-1] - times[-2]}), file=log)
        return MetricRecord(scores)

    clients = config["clients"]
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
    first = ArrayRecord(torch.load(Path(config["folder"], "model.pt")))
    strategy.start(grid, first, config["rounds"], evaluate_fn=evaluate)
