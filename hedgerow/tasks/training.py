"""Local SGD for many clients at once.

Clients are stepped together in cohorts, as one stack of models under `vmap`. A GPU takes large
cohorts one after another. A CPU takes cohorts that fit its cache, one on each core.
"""

import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn.functional import cross_entropy

from hedgerow.settings import Settings
from hedgerow.tasks.partitions import Indices
from hedgerow.tasks.task import Task, fast_format

# How many numbers, weights and inputs together, a cohort may hold at one step.
_COHORT_NUMBERS = {"cpu": 1_400_000, "cuda": 2**26}
_PADDING = -1


class TrainSettings(Settings):
    lr: PositiveFloat = 0.2
    final_lr: PositiveFloat | None = None
    epochs: PositiveInt = 2
    batch_size: PositiveInt = 16

    def rate(self, server_round: int, rounds: int) -> float:
        """Fall geometrically from `lr` in the first round to `final_lr` in the last."""
        progress = (server_round - 1) / max(rounds - 1, 1)
        return float(self.lr * ((self.final_lr or self.lr) / self.lr) ** progress)


@dataclass(frozen=True)
class Job:
    """One client's local training."""

    start: Tensor
    batches: Indices
    """Steps x batch size: rows of the training set, padded at the end of each epoch."""


def draw_batches(
    shard: Indices, settings: TrainSettings, generator: np.random.Generator
) -> Indices:
    size = settings.batch_size
    batches = np.full((settings.epochs, -(-len(shard) // size) * size), _PADDING)
    for epoch in batches:
        epoch[: len(shard)] = generator.permutation(shard)
    return batches.reshape(-1, size)


def train(task: Task, jobs: list[Job], labels: Tensor, rate: float) -> Tensor:
    """Return each job's trained model as a row. `labels` are those of the whole training set."""
    trained = torch.empty(len(jobs), task.layout.size, device=task.device)
    # Longest first: the clients still training are then always the first rows of a cohort.
    order = sorted(range(len(jobs)), key=lambda job: -len(jobs[job].batches))
    width = _cohort_width(task, batch_size=jobs[0].batches.shape[1])
    cohorts = [order[first : first + width] for first in range(0, len(jobs), width)]

    def run(cohort: list[int]) -> None:
        trained[cohort] = _train_cohort(task, [jobs[job] for job in cohort], labels, rate)

    on_each_core = task.device.type == "cpu" and len(cohorts) > 1
    list((_workers().map if on_each_core else map)(run, cohorts))
    return trained


@cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(
        torch.get_num_threads(), initializer=torch.set_num_threads, initargs=(1,)
    )


def _cohort_width(task: Task, batch_size: int) -> int:
    convolves = any(isinstance(layer, nn.Conv2d) for layer in task.module.modules())
    if convolves and task.device.type == "cpu":
        return 1  # stacked convolutions run at half the speed of single ones there
    numbers = task.layout.size + batch_size * task.train.inputs[0].numel()
    return max(1, _COHORT_NUMBERS[task.device.type] // numbers)


def _train_cohort(task: Task, jobs: list[Job], labels: Tensor, rate: float) -> Tensor:
    steps = np.array([len(job.batches) for job in jobs])
    padded = np.full((steps[0], len(jobs), jobs[0].batches.shape[1]), _PADDING)
    for column, job in enumerate(jobs):
        padded[: steps[column], column] = job.batches
    rows = torch.from_numpy(padded).to(task.device)
    real = rows != _PADDING
    shares = real / real.sum(dim=2, keepdim=True).clamp(min=1)
    rows.clamp_(min=0)
    targets = labels[rows]

    models = torch.stack([job.start for job in jobs]).to(task.device)
    # `functional_call` swaps a module's parameters while it runs, so threads cannot share one.
    forward = partial(functional_call, copy.deepcopy(task.module), tie_weights=False)
    done = 0
    for end in np.unique(steps):
        # A lone client has no stack dimension, and is spared the cost of `vmap`.
        active = int((steps >= end).sum())
        who, call = (slice(active), vmap(forward)) if active > 1 else (0, forward)
        stored = task.parameters(models[who])
        live = {
            name: (view.clone() if active > 1 else fast_format(view)).requires_grad_()
            for name, view in stored.items()
        }
        weights = list(live.values())
        for step in range(done, end):
            batch = rows[step, who]
            inputs = task.train.inputs.index_select(0, batch.flatten()).unflatten(0, batch.shape)
            logits = call(live, inputs).flatten(0, -2)
            losses = cross_entropy(logits, targets[step, who].flatten(), reduction="none")
            gradients = torch.autograd.grad(losses @ shares[step, who].flatten(), weights)
            with torch.no_grad():
                for weight, gradient in zip(weights, gradients, strict=True):
                    weight.sub_(gradient, alpha=rate)
        for name, view in stored.items():
            view.copy_(live[name].detach())
        done = end
    return models
