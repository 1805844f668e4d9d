"""One step of local training, for a stack of models."""

from collections.abc import Mapping
from math import sqrt
from typing import Literal

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from hedgerow.errors import HedgerowError
from hedgerow.settings import Settings
from hedgerow.tasks.dro import DroSettings
from hedgerow.tasks.stack import stacked
from hedgerow.tasks.task import Task, example_losses

_LARGEST_RATE = 1e30  # torch refuses a step size that float32 cannot hold


class SgdSettings(Settings):
    lr: float = Field(0.2, gt=0, le=_LARGEST_RATE)
    schedule: Literal["geometric", "inverse-sqrt", "steps"] = "geometric"
    final_lr: float | None = Field(None, gt=0, le=_LARGEST_RATE)
    decay: float = Field(0.9, gt=0, le=1)
    decay_every: PositiveInt = 100
    weight_decay: float = Field(0.0, ge=0, le=1e6)
    batch_size: int = Field(16, ge=1, le=10**9)

    @model_validator(mode="after")
    def _one_schedule(self) -> "SgdSettings":
        if self.final_lr and self.schedule != "geometric":
            raise HedgerowError(f"train.final-lr does not apply to the {self.schedule} schedule")
        return self

    def rate(self, server_round: int, rounds: int) -> float:
        if self.schedule == "inverse-sqrt":
            return self.lr / sqrt(server_round)
        if self.schedule == "steps":
            return self.lr * self.decay ** ((server_round - 1) // self.decay_every)
        progress = (server_round - 1) / max(rounds - 1, 1)
        return float(self.lr * ((self.final_lr or self.lr) / self.lr) ** progress)


class TrainSettings(SgdSettings):
    epochs: int = Field(2, ge=1, le=10_000)


class StepSettings(SgdSettings):
    """In gossip a round is a few steps, not whole epochs."""

    steps: PositiveInt = 1


class Sgd:
    """Plain or distributionally robust SGD."""

    def __init__(
        self,
        task: Task,
        settings: SgdSettings,
        dro: DroSettings | None = None,
    ) -> None:
        self._task = task
        self._weight_decay = settings.weight_decay
        self._dro = dro
        self._forward = stacked(task.module)

    def step(
        self, parameters: Mapping[str, Tensor], rows: Tensor, shares: Tensor, rate: float
    ) -> None:
        """Move each model in place, on its `rows` of the training set weighted by `shares`."""
        inputs, labels = self._task.inputs_at(rows), self._task.train.labels[rows]
        if self._dro:
            inputs = self._dro.worst_inputs(
                lambda moved: example_losses(self._forward(parameters, moved), labels), inputs
            )
        live = {name: stack.detach().requires_grad_() for name, stack in parameters.items()}
        losses = example_losses(self._forward(live, inputs), labels)
        gradients = torch.autograd.grad((losses * shares).sum(), list(live.values()))
        for stack, gradient in zip(parameters.values(), gradients, strict=True):
            if self._weight_decay:
                stack.mul_(1 - rate * self._weight_decay)
            stack.sub_(gradient, alpha=rate)
