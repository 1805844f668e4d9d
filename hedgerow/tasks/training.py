"""Local SGD for many clients at once.

Clients are stepped together in cohorts, as one stack of models. A GPU takes large
cohorts one after another. A CPU takes cohorts that fit its cache, one on each core.
A module that cannot be stacked has cohorts of one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from hedgerow.late import Tensor, nn, torch
from hedgerow.layout import Arrays
from hedgerow.tasks.partitions import Indices
from hedgerow.tasks.replica import Key
from hedgerow.tasks.sgd import Batch, Sgd
from hedgerow.tasks.stack import rows_of, thin_layers
from hedgerow.tasks.task import Task

# How many numbers, weights and inputs together, a cohort may hold at one step.
_COHORT_NUMBERS = {"cpu": 1_400_000, "cuda": 2**26}
_PATCHES = 6  # how many times its inputs a thin convolution holds
_PADDING = -1


@dataclass(frozen=True)
class Job:
    """One client's local training."""

    start: Tensor | Arrays
    """Its weights, as a vector or by name."""
    batches: Indices
    """Steps x batch size: rows of the training set, padded at the end of each epoch."""
    key: Key = ()
    """Seeds the module's own randomness, such as dropout."""
    statistics: dict[str, Tensor] = field(default_factory=dict)
    """Running statistics to start from, if not the first model's. Training replaces them."""


def draw_batches(shard: Indices, epochs: int, size: int, generator: np.random.Generator) -> Indices:
    batches = np.full((epochs, -(-len(shard) // size) * size), _PADDING)
    for epoch in batches:
        epoch[: len(shard)] = generator.permutation(shard)
    return batches.reshape(-1, size)


def train(task: Task, jobs: list[Job], optimizer: Callable[[], Sgd], rate: float) -> Tensor:
    """Return each job's trained model as a row."""
    trained = torch.empty(len(jobs), task.layout.size, device=task.device)
    rows = task.parameters(trained)
    for cohort, stacks in train_cohorts(task, jobs, optimizer, rate):
        for name, stack in stacks.items():
            rows[name][cohort] = stack.to(trained)
    return trained


def train_cohorts(
    task: Task, jobs: list[Job], optimizer: Callable[[], Sgd], rate: float
) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
    """Yield each cohort's places among the jobs, and its stacks of trained weights.

    Only the cohorts at work are in memory. Each gets its own optimizer.
    """
    # Longest first: the clients still training are then always the first rows of a cohort.
    order = sorted(range(len(jobs)), key=lambda job: -len(jobs[job].batches))
    width = cohort_width(task, batch_size=jobs[0].batches.shape[1])
    cohorts = [order[first : first + width] for first in range(0, len(jobs), width)]

    def run(cohort: list[int]) -> tuple[list[int], dict[str, Tensor]]:
        return cohort, _train_cohort(task, [jobs[job] for job in cohort], optimizer(), rate)

    return task.side_by_side(run, cohorts)


def train_nodes(
    task: Task,
    sgd: Sgd,
    before: tuple[Tensor, dict[str, Tensor]],
    batches: Sequence[Batch],
    rate: float,
    keys: Sequence[Key],
) -> tuple[Tensor, dict[str, Tensor]]:
    """Return models and what is private to each, trained on. One that diverges stays as it was."""
    models, private = before[0].clone(), {name: s.clone() for name, s in before[1].items()}
    width = cohort_width(task, batch_size=batches[0][0].shape[1])
    for first in range(0, len(models), width):
        cohort = slice(first, first + width)
        own = [(rows[cohort], shares[cohort]) for rows, shares in batches]
        sgd.descend(
            task.parameters(models[cohort]), rows_of(private, cohort), own, rate, keys[cohort]
        )
    masks = {slot.name for slot in task.layout.slots if slot.is_mask}
    pairs = [(models, before[0]), *((private[n], before[1][n]) for n in private.keys() - masks)]
    if not all(stack.sum().isfinite() for stack, _ in pairs):
        sound = [stack.reshape(len(stack), -1).isfinite().all(dim=1) for stack, _ in pairs]
        diverged = ~torch.stack(sound).all(dim=0)
        for stack, earlier in pairs:
            stack[diverged] = earlier[diverged]
    return models, private


def cohort_width(task: Task, batch_size: int) -> int:
    if not task.classifier.habits.stacks:
        return 1
    inputs = batch_size * task.train.inputs.shape[1:].numel()
    if any(isinstance(layer, nn.Conv2d) for layer in task.module.children()):
        if thin_layers(task.module):
            inputs *= _PATCHES
        elif task.device.type == "cpu":
            return 1  # there torch's stacked convolutions run at half the speed of single ones
    numbers = task.layout.size + inputs
    return max(1, _COHORT_NUMBERS[task.device.type] // numbers)


def _train_cohort(task: Task, jobs: list[Job], sgd: Sgd, rate: float) -> dict[str, Tensor]:
    steps = np.array([len(job.batches) for job in jobs])
    padded = np.full((steps[0], len(jobs), jobs[0].batches.shape[1]), _PADDING)
    for column, job in enumerate(jobs):
        padded[: steps[column], column] = job.batches
    rows = torch.from_numpy(padded).to(task.device)
    real = rows != _PADDING
    shares = real / real.sum(dim=2, keepdim=True).clamp(min=1)
    rows.clamp_(min=0)

    parameters = task.parameters(vectors_of(task, [job.start for job in jobs]))
    # A lone module works on a copy of its own, and hands back into arrays that are new already.
    if task.classifier.habits.stacks or isinstance(jobs[0].start, torch.Tensor):
        dense = torch.contiguous_format
        parameters = {name: view.clone(memory_format=dense) for name, view in parameters.items()}
    private = sgd.beside(parameters)
    for place, job in enumerate(jobs):
        for name, values in job.statistics.items():
            private[name][place] = values
    active = (steps > np.arange(steps[0])[:, None]).sum(axis=1).tolist()
    batches = [(rows[step, :count], shares[step, :count]) for step, count in enumerate(active)]
    sgd.descend(parameters, private, batches, rate, [job.key for job in jobs])
    for place, job in enumerate(jobs):
        job.statistics.update({name: private[name][place] for name in task.classifier.statistics})
    return parameters


def vectors_of(task: Task, models: Sequence[Tensor | Arrays]) -> Tensor:
    """Return a row for each model. If they are all one model, the rows are views of one vector."""
    shared = all(model is models[0] for model in models)
    rows = [
        model.to(task.device) if isinstance(model, torch.Tensor) else task.vector(model)
        for model in (models[:1] if shared else models)
    ]
    return rows[0].expand(len(models), -1) if shared else torch.stack(rows)
