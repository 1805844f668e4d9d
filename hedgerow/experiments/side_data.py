"""Data beside the clients' own: the attackers' poisoned copy, and the server's trusted sample."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from torch import Tensor

from hedgerow.attacks.label_flip import LabelFlip
from hedgerow.experiments.config import CentralConfig
from hedgerow.layout import Arrays
from hedgerow.seeds import numpy_generator, torch_generator
from hedgerow.tasks.datasets import Examples
from hedgerow.tasks.partitions import Indices
from hedgerow.tasks.sgd import Sgd
from hedgerow.tasks.task import Task
from hedgerow.tasks.training import Job, draw_batches, train

_SURROGATE_EPOCHS = 10

Score = tuple[float, float]
"""A loss and an accuracy."""


@lru_cache(maxsize=1)
def poisoned_task(config: CentralConfig) -> Task:
    task = config.task()
    return replace(task, train=config.attack.poison(task, torch_generator(config.seed, "poison")))


@lru_cache(maxsize=1)
def surrogate(config: CentralConfig) -> Tensor:
    """A model trained on all the attackers' data, with flipped labels."""
    task = config.task()
    task = replace(task, train=LabelFlip().poison(task, torch_generator()))
    generator = numpy_generator(config.seed, "surrogate")
    job = Job(
        task.vector(task.initial),
        draw_batches(
            _attackers_rows(config),
            _SURROGATE_EPOCHS,
            task.batch_size(config.train.batch_size),
            generator,
        ),
        (config.seed, "surrogate"),
    )
    return train(task, [job], partial(Sgd, task, config.train), config.train.lr)[0]


def train_on_root(config: CentralConfig, size: int, model: Tensor, number: int) -> Tensor:
    """Train on `size` clean examples, for as many steps as the average client takes."""
    task = config.task()
    batch = task.batch_size(config.train.batch_size)
    root = _root_rows(config, size)
    steps = config.train.epochs * round(
        sum(-(-len(shard) // batch) for shard in task.shards) / config.clients
    )
    batches = draw_batches(root, steps, batch, numpy_generator(config.seed, number, "root"))[:steps]
    rate = config.train.rate(number, config.rounds)
    return train(
        task,
        [Job(model, batches, (config.seed, number, "root"))],
        partial(Sgd, task, config.train, config.dro),
        rate,
    )[0]


def root_scorer(config: CentralConfig, size: int) -> Callable[[Arrays], Score]:
    """Scores a model on the same clean examples that `train_on_root` uses."""
    task = _tested_on(config.task(), _root_rows(config, size))
    return lambda model: _score(task, task.vector(model), task.statistics_in(model))


def score_on_attackers_data(config: CentralConfig, size: int) -> Callable[[Tensor], Score]:
    """The attackers' stand-in for a trusted set that they cannot see."""
    rows = numpy_generator(config.seed, "stand-in").permutation(_attackers_rows(config))[:size]
    task = _tested_on(config.task(), rows)
    statistics = task.statistics_in(task.initial)
    return lambda weights: _score(task, weights.to(task.device), statistics)


def _score(task: Task, weights: Tensor, statistics: dict[str, Tensor]) -> Score:
    accuracy, loss = task.evaluate(weights[None], statistics)
    return float(loss), float(accuracy)


def _tested_on(task: Task, rows: Indices) -> Task:
    return replace(task, test=Examples(task.train.inputs[rows], task.train.labels[rows]))


def _root_rows(config: CentralConfig, size: int) -> Indices:
    return numpy_generator(config.seed, "root").permutation(len(config.task().train.labels))[:size]


def _attackers_rows(config: CentralConfig) -> Indices:
    return np.concatenate([config.task().shards[client] for client in sorted(config.attackers())])
