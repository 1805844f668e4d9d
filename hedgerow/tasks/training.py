"""Local SGD for many clients at once.

Clients are stepped together in cohorts, as one stack of models. A GPU takes large
cohorts one after another. A CPU takes cohorts that fit its cache, one on each core.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from hedgerow.cores import on_each_core
from hedgerow.tasks.partitions import Indices
from hedgerow.tasks.sgd import Sgd
from hedgerow.tasks.task import Task

# How many numbers, weights and inputs together, a cohort may hold at one step.
_COHORT_NUMBERS = {"cpu": 1_400_000, "cuda": 2**26}
_PADDING = -1


@dataclass(frozen=True)
class Job:
    """One client's local training."""

    start: Tensor
    batches: Indices
    """Steps x batch size: rows of the training set, padded at the end of each epoch."""


def draw_batches(shard: Indices, epochs: int, size: int, generator: np.random.Generator) -> Indices:
    batches = np.full((epochs, -(-len(shard) // size) * size), _PADDING)
    for epoch in batches:
        epoch[: len(shard)] = generator.permutation(shard)
    return batches.reshape(-1, size)


def train(task: Task, jobs: list[Job], optimizer: Callable[[], Sgd], rate: float) -> Tensor:
    """Return each job's trained model as a row. Each cohort gets its own optimizer."""
    trained = torch.empty(len(jobs), task.layout.size, device=task.device)
    # Longest first: the clients still training are then always the first rows of a cohort.
    order = sorted(range(len(jobs)), key=lambda job: -len(jobs[job].batches))
    width = cohort_width(task, batch_size=jobs[0].batches.shape[1])
    cohorts = [order[first : first + width] for first in range(0, len(jobs), width)]

    def run(cohort: list[int]) -> None:
        trained[cohort] = _train_cohort(task, [jobs[job] for job in cohort], optimizer(), rate)

    list(on_each_core(run, cohorts, task.device))
    return trained


def cohort_width(task: Task, batch_size: int) -> int:
    convolves = any(isinstance(layer, nn.Conv2d) for layer in task.module.modules())
    if convolves and task.device.type == "cpu":
        return 1  # stacked convolutions run at half the speed of single ones there
    numbers = task.layout.size + batch_size * task.train.inputs[0].numel()
    return max(1, _COHORT_NUMBERS[task.device.type] // numbers)


def _train_cohort(task: Task, jobs: list[Job], sgd: Sgd, rate: float) -> Tensor:
    steps = np.array([len(job.batches) for job in jobs])
    padded = np.full((steps[0], len(jobs), jobs[0].batches.shape[1]), _PADDING)
    for column, job in enumerate(jobs):
        padded[: steps[column], column] = job.batches
    rows = torch.from_numpy(padded).to(task.device)
    real = rows != _PADDING
    shares = real / real.sum(dim=2, keepdim=True).clamp(min=1)
    rows.clamp_(min=0)

    models = torch.stack([job.start for job in jobs]).to(task.device)
    stored = task.parameters(models)
    parameters = {name: view.clone() for name, view in stored.items()}
    for step in range(steps[0]):
        active = int((steps > step).sum())
        live = {name: stack[:active] for name, stack in parameters.items()}
        sgd.step(live, rows[step, :active], shares[step, :active], rate)
    for name, view in stored.items():
        view.copy_(parameters[name])
    return models
