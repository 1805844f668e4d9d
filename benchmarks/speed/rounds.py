"""A FedAvg round beside a bare torch loop, in whichever way that uses the cores better."""

from functools import partial
from statistics import median

from torch import Tensor, nn

from benchmarks.cells import Cell, print_table
from benchmarks.measure import milliseconds
from benchmarks.specshield import SETTING
from benchmarks.speed.bare_loop import BareLoop
from benchmarks.speed.bench import Bench, in_turns, seconds_of
from benchmarks.speed.stepping import stepping

_WAYS = {False: "torch's threads", True: "a client a core"}
_ROUNDING = 0.02  # of the round's step: a ReLU or a pooling that tips over magnifies it


class Residual(nn.Module):
    """A small module that is not a plain chain, so that overheads show."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.first, self.last = nn.LazyLinear(128), nn.Linear(128, classes)
        self.block = nn.Sequential(nn.LayerNorm(128), nn.Linear(128, 128), nn.GELU())

    def forward(self, images: Tensor) -> Tensor:
        hidden = self.first(images.flatten(1))
        return self.last(hidden + self.block(hidden))


def _workloads(bench: Bench) -> dict[str, Cell]:
    mnist = SETTING | bench.data("mnist")
    resnet = {"model.name": "resnet18", "data.partition": "iid"}
    resnet |= {"train.epochs": 1, "train.batch-size": 32, "train.lr": 0.001}
    return {
        "digits, MLP, 20 clients": {},
        "digits, MLP, 500 clients": {"clients": 500, "data.partition": "iid"},
        "MNIST, MLP, 50 clients": mnist,
        "MNIST, residual MLP, 50 clients": mnist | {"model.name": f"{__name__}:Residual"},
        "a third of MNIST, CNN, 50 clients": mnist
        | {"model.name": "cnn", "data.max-train": 20_000},
        "ResNet-18, 2 clients of 64 MNIST images": (
            mnist | resnet | {"clients": 2, "data.max-train": 128, "data.max-test": 16}
        ),
        # So little work on 11 million weights that moving and saving them shows.
        "ResNet-18, 8 clients of 64 digits": resnet | {"clients": 8, "data.max-train": 512},
    }


def _compare(title: str, keys: Cell) -> list[str]:
    with stepping({**keys, "defense.name": "fedavg", "attack.name": "none"}) as ours:
        loops = {BareLoop(ours.config, flag): way for flag, way in _WAYS.items()}
        start = ours.weights
        ours()
        faster = min(loops, key=seconds_of)
        # The two loops round differently from each other too, so ours must match one.
        nearest = min(float((loop.weights - ours.weights).norm()) for loop in loops)
        if not (gap := nearest / float((ours.weights - start).norm())) < _ROUNDING:
            raise AssertionError(f"{title}: the models differ by {gap:.1%} of a step")
        timed = {contender: partial(seconds_of, contender) for contender in (ours, faster)}
        own, bare = in_turns(timed, turns=2, seconds=2).values()
    ratio = median(own) / median(bare)
    return [title, milliseconds(own), milliseconds(bare), loops[faster], f"{ratio:.2f}"]


def measure(bench: Bench) -> None:
    print_table(
        ["ms a round", "Hedgerow", "bare loop", "its faster way", "ours / its"],
        (_compare(title, keys) for title, keys in _workloads(bench).items()),
    )
