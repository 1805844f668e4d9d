"""Fine-tunes a pretrained ResNet-18 on the digits under SpecShield. Needs `pip install timm`."""

import logging
import time

import timm
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from sklearn.datasets import load_digits

from benchmarks.cells import print_table
from hedgerow.client_app import attack_mod
from hedgerow.server_app.grids.local import LocalGrid
from hedgerow.strategies import SpecShield

CLIENTS, ATTACKERS, EXAMPLES, ROUNDS = 4, [0], 128, 3


def fine_tune(frozen: bool) -> list[object]:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images[:, None] / 8 - 1).float().expand(-1, 3, -1, -1)
    images, labels = (
        torch.nn.functional.interpolate(images, 32, mode="bilinear"),
        torch.tensor(digits.target),
    )
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10)
    model.requires_grad_(not frozen).fc.requires_grad_()
    app = ClientApp(mods=[attack_mod("sign-flip", partitions=ATTACKERS)])

    @app.train()
    def train(message: Message, context: Context) -> Message:
        model.train().load_state_dict(message.content["arrays"].to_torch_state_dict())
        optimizer = torch.optim.Adam(model.parameters(), 0.01 if frozen else 0.001)
        for rows in (
            context.node_config["partition-id"] * EXAMPLES + torch.randperm(EXAMPLES)
        ).split(32):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimizer.step()
        metrics = MetricRecord({"num-examples": EXAMPLES})
        return Message(
            RecordDict({"arrays": ArrayRecord(model.state_dict()), "m": metrics}), reply_to=message
        )

    strategy, began = SpecShield(fraction_evaluate=0.0), time.perf_counter()
    result = strategy.start(LocalGrid(app, CLIENTS), ArrayRecord(model.state_dict()), ROUNDS)
    # So few steps leave the running statistics those of ImageNet, so the batch's own are used.
    model.train().load_state_dict(result.arrays.to_torch_state_dict())
    with torch.no_grad():
        accuracy = (model(images[-400:]).argmax(1) == labels[-400:]).float().mean()
    refused = [sorted(verdicts.refused) for verdicts in strategy.history.values()]
    return [
        "the head" if frozen else "everything",
        f"{accuracy:.3f}",
        refused,
        f"{time.perf_counter() - began:.0f}",
    ]


if __name__ == "__main__":
    logging.getLogger("flwr").setLevel(logging.ERROR)
    print_table(
        ["trained", "accuracy", "refused in each round; node 2 attacks", "seconds"],
        map(fine_tune, (False, True)),
    )
