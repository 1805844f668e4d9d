"""The `data.*` settings, the data set that they name, and its split among the clients."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt, field_validator

from hedgerow.errors import HedgerowError, named
from hedgerow.seeds import numpy_generator
from hedgerow.settings import Settings, UserPath
from hedgerow.tasks import partitions
from hedgerow.tasks.datasets import DATASETS, Dataset, Examples


class DataSettings(Settings):
    name: str = "digits"
    path: UserPath | None = None
    max_train: PositiveInt | None = None
    max_test: PositiveInt | None = None
    partition: Literal["iid", "dirichlet", "classes"] = "dirichlet"
    beta: PositiveFloat = 0.5
    classes_per_client: PositiveInt = 4

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        named("data.name", name, DATASETS)
        return name


def load_shared(
    data: DataSettings, clients: int, seed: int
) -> tuple[Dataset, list[partitions.Indices]]:
    """Return the data set, and each client's rows of its training set."""
    dataset = _load_dataset(data.name, data.path)
    dataset = replace(
        dataset,
        train=_capped(dataset.train, data.max_train),
        test=_capped(dataset.test, data.max_test),
    )
    return dataset, _shards(dataset.train.labels.numpy(), data, clients, seed)


@lru_cache(maxsize=8)
def _load_dataset(name: str, path: str | None) -> Dataset:
    return DATASETS[name](Path(path) if path else None)


def _capped(examples: Examples, most: int | None) -> Examples:
    """The same sample for every seed."""
    if most is None or most >= len(examples.labels):
        return examples
    rows = np.sort(numpy_generator("cap").permutation(len(examples.labels))[:most])
    return Examples(examples.inputs[rows], examples.labels[rows])


def _shards(
    labels: partitions.Indices, data: DataSettings, clients: int, seed: int
) -> list[partitions.Indices]:
    if clients > len(labels):
        raise HedgerowError(f"clients = {clients}, but {data.name} has {len(labels)} examples")
    generator = numpy_generator(seed, "partition")
    if data.partition == "iid":
        owners = partitions.iid(labels, clients, generator)
    elif data.partition == "dirichlet":
        owners = partitions.dirichlet(labels, clients, generator, data.beta)
    else:
        owners = partitions.by_class(labels, clients, generator, data.classes_per_client)
    return np.split(np.argsort(owners, kind="stable"), np.bincount(owners).cumsum()[:-1])
