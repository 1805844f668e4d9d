"""Hedgerow's default task as a plain Flower app. Each site's data lies ready as tensors."""

from pathlib import Path

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

client = ClientApp()
server = ServerApp()


def network() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def unpack(message: Message, context: Context, split: str):
    model = network()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    file = Path(context.run_config["folder"], f"{context.node_config['partition-id']}.pt")
    return model, *torch.load(file)[split]


@client.train()
def train(message: Message, context: Context) -> Message:
    model, inputs, labels = unpack(message, context, "train")
    for _ in range(2):
        for rows in torch.randperm(len(labels)).split(16):
            model.zero_grad()
            nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
            for parameter in model.parameters():  # torch.optim would add a second of imports
                parameter.data -= 0.2 * parameter.grad
    metrics = MetricRecord({"num-examples": len(labels)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    model, inputs, labels = unpack(message, context, "test")
    accuracy = float((model(inputs).argmax(1) == labels).float().mean())
    metrics = MetricRecord({"accuracy": accuracy, "num-examples": len(labels)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config

    def note(number: int, _: ArrayRecord) -> None:
        with Path(config["folder"], "rounds.jsonl").open("a") as log:
            log.write("{}\n" if number else "")

    strategy = FedAvg(min_train_nodes=config["sites"], min_available_nodes=config["sites"])
    strategy.start(grid, ArrayRecord(network().state_dict()), config["rounds"], evaluate_fn=note)
