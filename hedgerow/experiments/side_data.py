"""Data beside the clients' own: the attackers' poisoned copy, and the server's trusted sample."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from torch import Tensor

from hedgerow.attacks.label_flip import LabelFlip
from hedgerow.experiments.config import CentralConfig
from hedgerow.seeds import numpy_generator, torch_generator
from hedgerow.tasks.sgd import Sgd
from hedgerow.tasks.task import Task
from hedgerow.tasks.training import Job, draw_batches, train

_SURROGATE_EPOCHS = 10


def batch_size(config: CentralConfig) -> int:
    """A batch larger than every shard would only be padding."""
    return min(config.train.batch_size, max(map(len, config.task().shards)))


@lru_cache(maxsize=1)
def poisoned_task(config: CentralConfig) -> Task:
    task = config.task()
    return replace(task, train=config.attack.poison(task, torch_generator(config.seed, "poison")))


@lru_cache(maxsize=1)
def surrogate(config: CentralConfig) -> Tensor:
    """A model trained on all the attackers' data, with flipped labels."""
    task = config.task()
    task = replace(task, train=LabelFlip().poison(task, torch_generator()))
    pooled = np.concatenate([task.shards[client] for client in sorted(config.attackers())])
    generator = numpy_generator(config.seed, "surrogate")
    job = Job(
        task.vector(task.initial),
        draw_batches(pooled, _SURROGATE_EPOCHS, batch_size(config), generator),
    )
    return train(task, [job], partial(Sgd, task, config.train), config.train.lr)[0]


def train_on_root(config: CentralConfig, size: int, model: Tensor, number: int) -> Tensor:
    """Train on `size` clean examples, for as many steps as the average client takes."""
    task, batch = config.task(), batch_size(config)
    root = numpy_generator(config.seed, "root").permutation(len(task.train.labels))[:size]
    steps = config.train.epochs * round(
        sum(-(-len(shard) // batch) for shard in task.shards) / config.clients
    )
    batches = draw_batches(root, steps, batch, numpy_generator(config.seed, number, "root"))[:steps]
    rate = config.train.rate(number, config.rounds)
    return train(task, [Job(model, batches)], partial(Sgd, task, config.train, config.dro), rate)[0]
