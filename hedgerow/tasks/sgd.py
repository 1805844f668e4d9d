"""Steps of local training: for a stack of plain models at once, or for any module in turn."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby
from math import sqrt
from typing import Literal

from pydantic import Field, PositiveInt, model_validator

from hedgerow.errors import HedgerowError
from hedgerow.late import Tensor, functional, torch
from hedgerow.tasks.dro import DroSettings
from hedgerow.tasks.optimizers import OptimizerSettings, default_rate
from hedgerow.tasks.replica import Key, Replica
from hedgerow.tasks.stack import Forward, narrow_opening, rows_of
from hedgerow.tasks.task import Task, example_losses

_LARGEST_RATE = 1e30  # torch refuses a step size that float32 cannot hold

Batch = tuple[Tensor, Tensor]
"""Models x examples: rows of the training set, and their shares of the loss. Padding has none."""


class SgdSettings(OptimizerSettings):
    lr: float = Field(default_factory=default_rate, gt=0, le=_LARGEST_RATE)
    schedule: Literal["geometric", "inverse-sqrt", "steps"] = "geometric"
    final_lr: float | None = Field(None, gt=0, le=_LARGEST_RATE)
    decay: float = Field(0.9, gt=0, le=1)
    decay_every: PositiveInt = 100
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
    """Plain or distributionally robust training, with the optimizer of its settings."""

    def __init__(self, task: Task, settings: SgdSettings, dro: DroSettings | None = None) -> None:
        self._task, self._settings, self._dro = task, settings, dro

    @cached_property
    def _forward(self) -> Forward:
        return self._task.classifier.forward()

    @cached_property
    def _opening(self) -> tuple[str, Forward] | None:
        return narrow_opening(self._task.module)

    def private(self, models: Tensor) -> dict[str, Tensor]:
        """Return what each model starts with beside its weights: statistics and moments."""
        return self.beside(self._task.parameters(models))

    def beside(self, parameters: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The same, for models that are stacked parameter by parameter."""
        count = len(next(iter(parameters.values())))
        statistics = self._task.statistics_in(self._task.initial)
        return self._settings.moments(parameters) | {
            name: torch.cat([stack] * count) for name, stack in statistics.items()
        }

    def descend(
        self,
        parameters: Mapping[str, Tensor],
        private: Mapping[str, Tensor],
        batches: Sequence[Batch],
        rate: float,
        keys: Sequence[Key],
    ) -> None:
        """Move each model in place. A batch with fewer models than the stack is for the first."""
        if self._task.classifier.habits.stacks:
            for count, alike in groupby(batches, key=lambda batch: len(batch[0])):
                weights, moments = rows_of(parameters, slice(count)), rows_of(private, slice(count))
                for rows, shares in alike:
                    self.step(weights, rows, shares, rate, moments)
            return
        for place, key in enumerate(keys):
            own = _unpadded([(r[place], s[place]) for r, s in batches if place < len(r)])
            self._descend_alone(rows_of(parameters, place), rows_of(private, place), own, rate, key)

    def step(
        self,
        parameters: Mapping[str, Tensor],
        rows: Tensor,
        shares: Tensor,
        rate: float,
        moments: Mapping[str, Tensor] = {},
    ) -> None:
        """Move a stack of plain models in place, each on its own row of the batch."""
        forward = self._forward
        inputs, labels = self._task.inputs_at(rows), self._task.train.labels[rows]
        if self._dro and self._opening:
            layer, rest = self._opening
            inputs = self._dro.worst_before_layer(
                lambda outputs: example_losses(rest(parameters, outputs), labels),
                inputs,
                parameters[f"{layer}.weight"],
                parameters[f"{layer}.bias"],
            )
        elif self._dro:
            inputs = self._dro.worst_inputs(
                lambda moved: example_losses(forward(parameters, moved), labels), inputs
            )
        live = {name: stack.detach().requires_grad_() for name, stack in parameters.items()}
        losses = example_losses(forward(live, inputs), labels)
        gradients = torch.autograd.grad((losses * shares).sum(), list(live.values()))
        self._settings.update(parameters, dict(zip(live, gradients, strict=True)), moments, rate)

    def _descend_alone(
        self,
        weights: Mapping[str, Tensor],
        private: Mapping[str, Tensor],
        batches: list[Tensor],
        rate: float,
        key: Key,
    ) -> None:
        classifier = self._task.classifier
        # A new copy each time, so that nothing a module remembers passes from client to client.
        replica = classifier.replica()
        state = {**weights, **{name: private[name] for name in classifier.statistics}}
        replica.load(state)
        trained = {n: p for n, p in replica.module.named_parameters() if n in weights}
        values = {name: parameter.detach() for name, parameter in trained.items()}
        for step, rows in enumerate(_without_lone_rows(batches) if replica.norms else batches):
            self._differentiate(replica, rows, (*key, step))
            slopes = {name: p.grad for name, p in trained.items() if p.grad is not None}
            self._settings.update(values, slopes, private, rate)
            for name in slopes:
                trained[name].grad = None
            del slopes
        replica.store(state)

    def _differentiate(self, replica: Replica, rows: Tensor, key: Key) -> None:
        inputs, labels = (
            self._task.train.inputs.index_select(0, rows),
            self._task.train.labels[rows],
        )
        if self._dro:
            # In eval mode, so that the ascent leaves no trace in the running statistics.
            inputs = self._dro.worst_inputs(
                lambda moved: example_losses(replica.evaluate(moved, key), labels), inputs
            )
        functional.cross_entropy(replica.train(inputs, key), labels).backward()


def _unpadded(batches: list[Batch]) -> list[Tensor]:
    """Return one model's real rows in each batch, without waiting for a GPU at every step."""
    rows, shares = map(torch.stack, zip(*batches, strict=True))
    real = shares > 0
    return list(rows[real].split(real.sum(dim=1).tolist()))


def _without_lone_rows(batches: list[Tensor]) -> list[Tensor]:
    """An epoch's last row joins the batch before it, since one row has no batch statistics."""
    joined: list[Tensor] = []
    for rows in batches:
        if len(rows) == 1 and joined and len(joined[-1]) > 1:
            rows = torch.cat([joined.pop(), rows])
        joined.append(rows)
    return joined
