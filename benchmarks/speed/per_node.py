"""DB-Robust DSGD with LPE-TSR, one node at a time: as a plain loop, and as Flower messages."""

import json
import time
from functools import cache
from pathlib import Path

import torch
from flwr.app import Array, ArrayRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as logistic_loss

from hedgerow.experiments.keys import resolve

server = ServerApp()
client = ClientApp()


class Node:
    def __init__(self, inputs: Tensor, labels: Tensor, dro_steps: int) -> None:
        self.inputs, self.labels, self.dro_steps = inputs, labels.float(), dro_steps

    def step(self, model: Tensor) -> Tensor:
        moved = self.inputs
        for _ in range(self.dro_steps):
            moved = moved.detach().requires_grad_()
            loss = logistic_loss(moved @ model[:-1] + model[-1], self.labels, reduction="sum")
            moved = moved + 0.05 * (torch.autograd.grad(loss, moved)[0] - 3 * (moved - self.inputs))
        live = model.clone().requires_grad_()
        loss = logistic_loss(moved.detach() @ live[:-1] + live[-1], self.labels)
        return model - 0.3 * torch.autograd.grad(loss, live)[0]

    def mix(self, models: Tensor) -> Tensor:
        """The node's own model comes first. All are scored in one product."""
        answers = models[:, :-1] @ self.inputs.T + models[:, -1:] > 0
        scores = (answers == self.labels).float().mean(dim=1)
        kept = scores > scores.mean()
        return (scores[kept] / 0.1).softmax(0) @ models[kept] if kept.any() else models[0]


@cache
def federation(keys: str) -> tuple[list[Node], list[Tensor]]:
    """Return the nodes, and for each the nodes that it hears."""
    config = resolve(json.loads(keys))
    task, edges = config.task(), config.protocol().network.edges
    nodes = [
        Node(task.train.inputs[s], task.train.labels[s], config.dro.steps) for s in task.shards
    ]
    return nodes, list(torch.from_numpy(edges.senders).split(edges.places.tolist()))


def loop(keys: dict[str, object], rounds: int) -> tuple[list[float], Tensor]:
    """Return each round's seconds, and the nodes' last models."""
    nodes, heard = federation(json.dumps(keys))
    models, times = torch.zeros(len(nodes), 58), []
    for _ in range(rounds):
        began = time.perf_counter()
        stepped = torch.stack([node.step(model) for node, model in zip(nodes, models, strict=True)])
        models = torch.stack(
            [node.mix(stepped[rows]) for node, rows in zip(nodes, heard, strict=True)]
        )
        times.append(time.perf_counter() - began)
    return times, models


@client.train()
def train(message: Message, context: Context) -> Message:
    arrays = {name: torch.tensor(array.numpy()) for name, array in message.content["in"].items()}
    node = federation(Path(str(context.run_config["keys"])).read_text())[0][int(arrays["node"])]
    model = node.step(node.mix(arrays["models"]))
    return Message(RecordDict({"out": ArrayRecord({"model": Array(model)})}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    nodes, heard = federation(Path(str(context.run_config["keys"])).read_text())
    while len(ids := sorted(grid.get_node_ids())) < len(nodes):
        time.sleep(0.1)
    models, times = torch.zeros(len(nodes), 58), []
    for _ in range(int(context.run_config["rounds"])):
        began = time.perf_counter()
        records = [
            ArrayRecord({"node": torch.tensor(i), "models": models[rows]})
            for i, rows in enumerate(heard)
        ]
        messages = [
            Message(RecordDict({"in": r}), node, "train")
            for r, node in zip(records, ids, strict=True)
        ]
        for reply in grid.send_and_receive(messages):
            models[ids.index(reply.metadata.src_node_id)] = torch.tensor(
                reply.content["out"]["model"].numpy()
            )
        times.append(time.perf_counter() - began)
    lines = "".join(f"{json.dumps({'seconds': seconds})}\n" for seconds in times)
    Path(str(context.run_config["out"]), "rounds.jsonl").write_text(lines)
