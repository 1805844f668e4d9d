"""The same defence and attack in ByzFL's simulator and in Hedgerow, on the same work a round."""

import copy
from dataclasses import dataclass
from functools import partial
from statistics import median

import byzfl
import torch
from byzfl.benchmark.train import transforms_mnist
from byzfl.fed_framework import models
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.cells import Cell, print_table
from benchmarks.measure import milliseconds
from benchmarks.specshield import SETTING
from benchmarks.speed.bench import Bench, in_turns, seconds_of
from benchmarks.speed.stepping import stepping
from hedgerow.experiments.config import CentralConfig

_ATTACKERS = 10
_AGREEMENT = 0.05  # in accuracy: the two draw their batches differently


@dataclass(frozen=True)
class Pair:
    keys: Cell
    rule: str
    attack: str
    tau: float


_TRIMMED = Pair(
    {"defense.name": "trimmed-mean", "attack.name": "lie", "attack.z": 1.5},
    *("TrMean", "ALittleIsEnough", -1.5),
)
_KRUM = Pair(
    {"defense.name": "multi-krum", "attack.name": "ipm", "attack.factor": 2.0},
    *("MultiKrum", "InnerProductManipulation", 2.0),
)
_ONE_STEP = {"data.max-train": 50 * 64, "data.max-test": 1000}
_WORKLOADS = {
    "MLP, an epoch": (_TRIMMED, {}),
    "MLP, one step": (_KRUM, _ONE_STEP),
    "CNN, an epoch": (_KRUM, {"model.name": "cnn", "data.max-train": 50 * 10 * 64}),
    "CNN, one step": (_TRIMMED, {"model.name": "cnn", **_ONE_STEP}),
}


class AsShipped(TensorDataset):
    """As ByzFL's benchmark reads MNIST: torchvision makes a picture of each example at each use."""

    def __init__(self, inputs: Tensor, labels: Tensor) -> None:
        pixels = 255 * (inputs[:, 0] - inputs.min()) / (inputs.max() - inputs.min())
        super().__init__(pixels.round().byte(), labels)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        pixels, label = super().__getitem__(row)
        return transforms_mnist(Image.fromarray(pixels.numpy())), int(label)


class ByzFl:
    """The FedAvg loop of ByzFL's benchmark, on Hedgerow's model and shards.

    Its attack is given updates, as Hedgerow's is. Its rule is given NumPy's arrays or torch's,
    whichever it is faster on.
    """

    def __init__(self, config: CentralConfig, pair: Pair, examples: type[TensorDataset]) -> None:
        task, size = config.task(), config.train.batch_size
        models.hedgerow = partial(copy.deepcopy, task.module)  # it finds a model by its name
        common = {
            "model_name": "hedgerow",
            "device": "cpu",
            "optimizer_name": "SGD",
            "learning_rate": config.train.lr,
            "weight_decay": 0.0,
            "milestones": [],
            "learning_rate_decay": 1.0,
        }
        client = common | {
            "loss_name": "CrossEntropyLoss",
            "LabelFlipping": False,
            "nb_labels": task.classes,
            "momentum": 0.0,
            "store_per_client_metrics": False,
        }
        loaders = [
            DataLoader(examples(task.train.inputs[rows], task.train.labels[rows]), size, True)
            for number, rows in enumerate(task.shards)
            if number not in config.attackers()
        ]
        self._clients = [byzfl.Client(client | {"training_dataloader": own}) for own in loaders]
        self._server = byzfl.Server(
            common
            | {
                "test_loader": DataLoader(examples(task.test.inputs, task.test.labels), 500),
                "aggregator_info": {"name": pair.rule, "parameters": {"f": _ATTACKERS}},
                "pre_agg_list": [],
            }
        )
        self._attackers = byzfl.ByzantineClient(
            {"name": pair.attack, "f": _ATTACKERS, "parameters": {"tau": pair.tau}}
        )
        trial = torch.randn(config.clients, task.layout.size)
        self._form = min(
            (torch.Tensor.numpy, torch.as_tensor),
            key=lambda form: min(
                seconds_of(lambda: self._server.aggregate(form(trial))) for _ in range(3)
            ),
        )
        self.accuracy = 0.0

    def __call__(self) -> None:
        server = self._server
        start, state = server.get_flat_parameters(), server.get_dict_parameters()
        for client in self._clients:
            client.set_model_state(state)
            client.compute_model_update(len(client.training_dataloader))
        honest = torch.stack([client.get_flat_parameters() for client in self._clients]).sub_(start)
        updates = torch.vstack([honest, *self._attackers.apply_attack(honest)])
        server.set_parameters(start + torch.as_tensor(server.aggregate(self._form(updates))))
        with torch.no_grad():
            self.accuracy = server.compute_test_accuracy()


def _compare(title: str, pair: Pair, keys: Cell) -> list[str]:
    # Over an epoch its own loader would take most of the time, and only flatter us.
    loaders = [TensorDataset, *[AsShipped] * title.endswith("one step")]
    with stepping(keys | pair.keys) as ours:
        rivals = [ByzFl(ours.config, pair, examples) for examples in loaders]
        timed = {contender: partial(seconds_of, contender) for contender in (ours, *rivals)}
        own, *peers = (seconds[1:] for seconds in in_turns(timed, turns=7, seconds=4).values())
    for theirs in rivals:
        if abs(ours.accuracy - theirs.accuracy) > _AGREEMENT:
            raise AssertionError(f"{title}: accuracy {ours.accuracy} against {theirs.accuracy}")
    leads = [f"{milliseconds(peer)} ({median(peer) / median(own):.1f}x)" for peer in peers]
    return [
        f"{title}, `{ours.config.defense.name}` against `{ours.config.attack.name}`",
        milliseconds(own),
        *[*leads, ""][:2],
        f"{ours.accuracy:.3f} / {rivals[0].accuracy:.3f}",
    ]


def measure(bench: Bench) -> None:
    setting = SETTING | bench.data("mnist") | {"data.partition": "iid"}
    setting["defense.assumed-count"] = _ATTACKERS
    print_table(
        ["ms a round", "Hedgerow", "ByzFL on tensors", "ByzFL as shipped", "accuracies"],
        (_compare(title, pair, setting | keys) for title, (pair, keys) in _WORKLOADS.items()),
    )
