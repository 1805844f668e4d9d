"""Runs any torch module as its author wrote it, one model at a time."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

import numpy as np

from hedgerow.late import Tensor, nn, no_grad, torch
from hedgerow.seeds import derive_seed
from hedgerow.tasks.stack import Forward, rows_of

Key = tuple[object, ...]

_GENERATORS = threading.RLock()


@contextmanager
def seeded(key: Key, device: torch.device) -> Iterator[None]:
    """Lend torch's global generators to one thread: dropout and initialisers take no other."""
    on_gpu = device.type == "cuda"
    with _GENERATORS, torch.random.fork_rng(devices=[device] if on_gpu else []):
        torch.default_generator.manual_seed(derive_seed(*key))
        if on_gpu:
            torch.cuda.default_generators[device.index].manual_seed(derive_seed(*key))
        yield


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """A module's parameters and buffers. One that is tied stands under its first name only."""
    return dict(module.named_parameters()) | dict(module.named_buffers())


class Replica:
    """Drives one thread's own copy of a module. `draws` says whether it uses random numbers."""

    def __init__(self, module: nn.Module, draws: bool) -> None:
        self.module, self._draws = module, draws
        self._trains_lone: bool | None = None
        """None outside training. Changing the mode visits every layer, so it is done sparingly."""
        self.norms = [
            layer
            for layer in self.module.modules()
            if isinstance(layer, nn.modules.batchnorm._BatchNorm)
        ]

    @no_grad()
    def load(self, state: Mapping[str, Tensor]) -> None:
        own = tensors_of(self.module)
        for name, values in state.items():
            own[name].copy_(values)

    @no_grad()
    def store(self, state: Mapping[str, Tensor]) -> None:
        own = tensors_of(self.module)
        for name, values in state.items():
            values.copy_(own[name])

    def train(self, inputs: Tensor, key: Key) -> Tensor:
        """Return logits in training mode. A single row is normalised by the running statistics."""
        lone = len(inputs) == 1
        if self._trains_lone is not lone:
            self._trains_lone = lone
            self.module.train()
            for layer in self.norms if lone else ():
                layer.eval()
        return self._run(inputs, key)

    def evaluate(self, inputs: Tensor, key: Key = ()) -> Tensor:
        self._trains_lone = None
        self.module.eval()
        return self._run(inputs.clone(), key)  # a module may change its inputs in place

    def _run(self, inputs: Tensor, key: Key) -> Tensor:
        with seeded(key, inputs.device) if self._draws else nullcontext():
            logits: Tensor = self.module(inputs)
        return logits


def one_by_one(replica: Replica, names: list[str], depth: int) -> Forward:
    """Like `stacked`, in eval mode. Models may share statistics as they may share inputs."""
    replica.module.requires_grad_(False)

    def forward(state: Mapping[str, Tensor], inputs: Tensor) -> Tensor:
        stack = torch.broadcast_shapes(*(state[name].shape[:depth] for name in names))
        own = {name: state[name].expand(*stack, *state[name].shape[depth:]) for name in names}
        inputs = inputs.expand(*stack, *inputs.shape[depth:])
        logits = []
        for place in np.ndindex(stack):
            replica.load(rows_of(own, place))
            logits.append(replica.evaluate(inputs[place]))
        return torch.unflatten(torch.stack(logits), 0, stack)

    return forward
