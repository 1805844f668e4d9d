"""The `model.*` settings, and the classifier that they build from a shape and a class count."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, field_validator

from hedgerow.errors import HedgerowError, unknown
from hedgerow.late import Tensor, nn, torch
from hedgerow.layout import Arrays, Layout
from hedgerow.settings import Settings, UserPath
from hedgerow.tasks import trial
from hedgerow.tasks.factory import find_factory, holds, is_reference
from hedgerow.tasks.models import MODELS, Shape
from hedgerow.tasks.replica import Replica, one_by_one, seeded, tensors_of
from hedgerow.tasks.stack import Forward, stacked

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
    habits: trial.Habits

    @cached_property
    def statistics(self) -> tuple[str, ...]:
        """The arrays that no gradient moves, such as running statistics and counters."""
        return tuple(slot.name for slot in self.layout.slots if not slot.is_weight)

    @property
    def scoring_batch(self) -> int:
        return 500 if self.habits.stacks else 128

    def to(self, device: torch.device) -> Classifier:
        return replace(self, module=self.module.to(device))

    def replica(self) -> Replica:
        rebuild, device = self.habits.rebuild, next(self.module.parameters()).device
        twin = rebuild().to(device) if rebuild else copy.deepcopy(self.module)
        return Replica(twin, self.habits.draws)

    def forward(self, depth: int = 1) -> Forward:
        """Return, for one thread, eval-mode logits from stacked weights, statistics and inputs."""
        if self.habits.stacks:
            return stacked(self.module, depth)
        return one_by_one(self.replica(), list(self.initial), depth)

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
        with seeded((seed, "model"), torch.device("cpu")):
            module = factory(shape, classes).cpu()
            if settings.random_start and settings.name in MODELS:  # a user's may be pretrained
                for layer in module.modules():
                    getattr(layer, "reset_parameters", lambda: None)()
            trial.check_fit(title, module, inputs, classes)  # which also sizes lazy layers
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
    trial.check_weights(title, module, layout)
    if constants := tensors.keys() - initial.keys():
        again = tensors_of(build())
        trial.check_constants(
            title, {name: (tensors[name], again[name]) for name in sorted(constants)}
        )
    habits = trial.find_habits(title, module, build, inputs)
    return Classifier(settings.name, seed, module, initial, layout, habits)


def _saved(module: nn.Module) -> dict[str, Tensor]:
    """The parameters and buffers in a module's `state_dict`."""
    known = set(map(id, tensors_of(module).values()))
    return {n: t for n, t in module.state_dict(keep_vars=True).items() if id(t) in known}


def _array(tensor: Tensor) -> np.ndarray[Any, Any]:
    return tensor.detach().cpu().numpy().copy()
