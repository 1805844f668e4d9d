"""The `model.*` settings, and the classifier that they build from a shape and a class count."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from hedgerow.errors import HedgerowError, unknown
from hedgerow.layout import Arrays, Layout
from hedgerow.settings import Settings, UserPath
from hedgerow.tasks.factory import find_factory, holds, is_reference
from hedgerow.tasks.models import MODELS, Shape
from hedgerow.tasks.replica import Replica, one_by_one, seeded, tensors_of
from hedgerow.tasks.stack import Forward, can_stack, stacked

_CPU = torch.device("cpu")
_TRIAL_ROWS = 3


def _working_directory(earlier: dict[str, Any]) -> str | None:
    """Recorded at once, since hosts and resumed runs have other working directories."""
    name = earlier.get("name", "")
    return str(Path.cwd()) if is_reference(name) and holds(str(Path.cwd()), name) else None


class ModelSettings(Settings):
    name: str = "mlp"
    path: UserPath | None = Field(default_factory=_working_directory)
    """The folder that holds the module of a `package.module:function`, unless it is installed."""
    random_start: bool = False
    """Whether the linear and logistic models start at random, like the others, and not at zero."""

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        if name in MODELS or is_reference(name):
            return name
        if ":" in name or "." in name:
            raise HedgerowError(
                f"model.name = {name!r}: expected package.module:function, without .py, "
                "and with its folder as model.path"
            )
        raise unknown("model.name", name, MODELS)


@dataclass(frozen=True)
class Classifier:
    name: str
    seed: int
    module: nn.Module
    """Only ever copied or read."""
    initial: Arrays
    """What training can change, and so what travels: weights and persistent buffers."""
    layout: Layout
    stacks: bool
    """Whether many of it can run as one stack."""
    draws: bool
    """Whether it uses random numbers."""
    threads: bool
    """Whether copies of it can train side by side."""

    @cached_property
    def statistics(self) -> tuple[str, ...]:
        """The arrays that no gradient moves, such as running statistics and counters."""
        return tuple(slot.name for slot in self.layout.slots if not slot.is_weight)

    @property
    def scoring_batch(self) -> int:
        return 500 if self.stacks else 128

    def to(self, device: torch.device) -> "Classifier":
        return replace(self, module=self.module.to(device))

    def forward(self, depth: int = 1) -> Forward:
        """Return, for one thread, eval-mode logits from stacked weights, statistics and inputs."""
        if self.stacks:
            return stacked(self.module, depth)
        return one_by_one(Replica(self.module, self.draws), list(self.initial), depth)

    def whole(self, model: Arrays) -> Arrays:
        """Add what never travels, frozen and tied arrays, as `load_state_dict` expects them."""
        first_names = {id(tensor): name for name, tensor in tensors_of(self.module).items()}
        whole = dict(model)
        for name, tensor in _saved(self.module).items():
            first = first_names[id(tensor)]
            whole[name] = model[first] if first in model else _array(tensor)
        return whole


def build_classifier(settings: ModelSettings, shape: Shape, classes: int, seed: int) -> Classifier:
    """Build the first model on the CPU, and refuse one that does not fit the data."""
    title, inputs = f"model.name = {settings.name!r}", torch.zeros(_TRIAL_ROWS, *shape)
    # Imported before any seeding, since an import may draw random numbers, and happens only once.
    factory = MODELS.get(settings.name) or find_factory(settings.name, settings.path)

    def build() -> nn.Module:
        with seeded((seed, "model"), _CPU):
            module = factory(shape, classes).cpu()
            if settings.random_start:
                for layer in module.modules():
                    getattr(layer, "reset_parameters", lambda: None)()
            _check_fit(title, module, inputs, classes)  # which also sizes lazy layers
        return module

    module = build()
    tensors, saved = tensors_of(module), _saved(module)
    frozen = {name for name, parameter in module.named_parameters() if not parameter.requires_grad}
    try:
        arrays = {name: _array(tensors[name]) for name in saved if name in tensors}
    except TypeError as error:
        raise HedgerowError(f"{title} has an array that cannot be sent: {error}") from error
    initial = {name: array for name, array in arrays.items() if name not in frozen}
    layout = Layout.of(initial, unscored=dict(module.named_buffers()))
    _check_weights(title, module, layout)
    if constants := tensors.keys() - initial.keys():
        again = tensors_of(build())
        _check_constants(title, {name: (tensors[name], again[name]) for name in sorted(constants)})
    stacks = can_stack(module, inputs)
    try:
        draws, recomputes = (False, False) if stacks else _habits(module, inputs)
    except Exception as error:
        raise HedgerowError(f"{title} cannot be copied and trained: {error!r}") from error
    # Recomputing activations rewinds the global generator, which no other thread may then use.
    threads = not (draws and recomputes)
    return Classifier(settings.name, seed, module, initial, layout, stacks, draws, threads)


@torch.no_grad()
def _check_fit(title: str, module: nn.Module, inputs: Tensor, classes: int) -> None:
    given, wanted = f"a batch of shape {tuple(inputs.shape)}", (len(inputs), classes)
    try:
        module.eval()
        logits = module(inputs.clone())
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise HedgerowError(
            f"{title} does not fit the data, whose inputs are float32 of shape "
            f"{tuple(inputs.shape[1:])}: {given} raised {type(error).__name__}: {cause}"
        ) from error
    found = tuple(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
    if found != wanted:
        raise HedgerowError(
            f"{title} does not fit the data: for {given} it returns {found}, "
            f"but {classes} classes need logits of shape {wanted}"
        )


def _check_weights(title: str, module: nn.Module, layout: Layout) -> None:
    if not layout.size:
        raise HedgerowError(f"{title} has no weights to train")
    trained = {name for name, parameter in module.named_parameters() if parameter.requires_grad}
    if others := trained - {slot.name for slot in layout.spans}:
        raise HedgerowError(
            f"{title} cannot train {min(others)!r}: a weight must be real, finite, in the "
            "state_dict, and not named like a running statistic"
        )


def _check_constants(title: str, builds: Mapping[str, tuple[Tensor, Tensor]]) -> None:
    for name, (first, second) in builds.items():
        if not torch.equal(first.to_dense(), second.to_dense()):
            raise HedgerowError(
                f"{title} gives {name!r} other values each time it is built. Each host builds "
                "what is frozen for itself, so draw it from torch's own generator, which is seeded"
            )


def _habits(module: nn.Module, inputs: Tensor) -> tuple[bool, bool]:
    """Try a training step: does it draw random numbers, and does its backward pass run layers?"""
    replica, reruns = Replica(module, draws=False), []
    with seeded((), _CPU), torch.enable_grad():
        before = torch.get_rng_state()
        replica.evaluate(inputs)
        logits = replica.train(inputs.clone(), ())
        with register_module_forward_pre_hook(lambda layer, _: reruns.append(layer)):
            logits.sum().backward()
        return not torch.equal(before, torch.get_rng_state()), bool(reruns)


def _saved(module: nn.Module) -> dict[str, Tensor]:
    """The parameters and buffers in a module's `state_dict`."""
    known = set(map(id, tensors_of(module).values()))
    return {n: t for n, t in module.state_dict(keep_vars=True).items() if id(t) in known}


def _array(tensor: Tensor) -> np.ndarray[Any, Any]:
    return tensor.detach().cpu().numpy().copy()
