"""The `data.*` settings, the data set that they name, and its split among the clients."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from hedgerow.errors import HedgerowError, named
from hedgerow.late import Tensor, torch
from hedgerow.seeds import numpy_generator
from hedgerow.settings import UserPath
from hedgerow.tasks import partitions, selection
from hedgerow.tasks.agreement import merge_inputs
from hedgerow.tasks.datasets import DATASETS, Dataset
from hedgerow.tasks.partitions import Indices
from hedgerow.tasks.schema import (
    MAX_CLASSES,
    MAX_NAME,
    Description,
    Schema,
    are_class_names,
    in_natural_order,
)
from hedgerow.tasks.sources.base import Pool, Source, SourceSettings, TooLargeError, log
from hedgerow.tasks.sources.files import on_disk

_KEPT = 8
"""How many data sets a process keeps, so that a sweep's worker reads each once."""


class DataSettings(SourceSettings):
    schema_path: UserPath | None = None
    test_fraction: float = Field(0.2, gt=0, lt=1)
    max_train: PositiveInt | None = None
    max_test: PositiveInt | None = None
    partition: Literal["iid", "dirichlet", "classes", "given"] = "dirichlet"
    beta: PositiveFloat = 0.5
    classes_per_client: PositiveInt = 4

    @model_validator(mode="before")
    @classmethod
    def _clients_imply_their_partition(cls, keys: Any) -> Any:
        ways = ("client-column", "client_column", "client-folders", "client_folders")
        is_given = isinstance(keys, dict) and any(map(keys.get, ways))
        return {"partition": "given", **keys} if is_given else keys

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        taken = ("name", "classes", *named("data.name", self.name, DATASETS).options)
        for name, option in SourceSettings.model_fields.items():
            if name not in taken and getattr(self, name) != option.default:
                raise HedgerowError(
                    f"data.{option.alias} is set, but {self.name} does not take it: see data.name"
                )
        if (self.client_column is not None) + self.client_folders != (self.partition == "given"):
            raise HedgerowError(
                "data.partition = 'given' goes with one of data.client-column and "
                "data.client-folders, and they go with no other partition"
            )
        names = self.class_names
        if self.classes is not None and not are_class_names(names):
            raise HedgerowError(
                f"data.classes takes 2 to {MAX_CLASSES} different names of up to {MAX_NAME} "
                "characters, with commas between them"
            )
        if names and self.schema_path:
            raise HedgerowError("set data.classes or data.schema-path, not both")
        return self

    def declared_schema(self) -> Schema | None:
        if self.schema_path is None:
            return None
        text = on_disk(Path(self.schema_path)).read()
        try:
            return Schema.from_json(text.decode("utf-8-sig"))
        except (HedgerowError, ValueError) as error:
            raise HedgerowError(f"{self.schema_path}: {error}") from error


def load_shared(data: DataSettings, clients: int, seed: int) -> tuple[Dataset, list[Indices]]:
    """Return the data set, and each client's rows of its training set."""
    dataset = load_dataset(data)
    return dataset, shards(select(data)[0], dataset.train.labels.numpy(), data, clients, seed)


def load_dataset(data: DataSettings) -> Dataset:
    """Encode the whole data set, with the features and scaling that its training rows give."""
    # The partition does not change the examples, so it must not change the cache's key.
    data = data.model_copy(update={"partition": "iid", "beta": 1.0, "classes_per_client": 1})
    try:
        return _encoded(data)
    except TooLargeError:
        if not _encoded.cache_info().currsize:
            raise
    forget_sources()
    return _encoded(data)


def forget_sources() -> None:
    """Have files read anew."""
    _encoded.cache_clear()
    _read.cache_clear()


def read_source(data: DataSettings) -> Source:
    return _read(SourceSettings(**{key: getattr(data, key) for key in SourceSettings.model_fields}))


def split(data: DataSettings) -> tuple[Pool, Pool]:
    """Return the training and test examples, which are the same for every seed."""
    source = read_source(data)
    if source.test is None:
        return selection.hold_out(source.train, data.test_fraction)
    return source.train, source.test


def select(data: DataSettings) -> tuple[Pool, Pool]:
    """Return as much of each split as the run uses."""
    train, test = split(data)
    return selection.capped(train, data.max_train), selection.capped(test, data.max_test)


def owner_names(data: DataSettings) -> Sequence[str]:
    """Return the given clients, in the order of their shards."""
    owners = select(data)[0].owners
    return () if owners is None else in_natural_order(set(owners))


def stated_classes(data: DataSettings) -> Sequence[str]:
    """Return the whole list of classes, if the user or the data set gives one."""
    declared = data.declared_schema()
    return declared.classes if declared else data.class_names or read_source(data).classes


def all_classes(data: DataSettings) -> Sequence[str]:
    train, test = split(data)
    classes = stated_classes(data) or selection.find_classes(train)
    selection.check_labels(train, classes, "training")
    selection.check_labels(test, classes, "test")
    return classes


def shards(
    train: Pool, labels: Indices, data: DataSettings, clients: int, seed: int
) -> list[Indices]:
    generator = numpy_generator(seed, "partition")
    if train.owners is not None:
        owners = selection.numbered(train.owners)
        if (found := owners.max() + 1) != clients:
            raise HedgerowError(
                f"the training examples belong to {found} clients, but the run has {clients} that "
                f"hold data: set clients = {found} (in gossip, add the attackers, who hold none)"
            )
    elif clients > len(labels):
        raise HedgerowError(
            f"clients = {clients}, but {data.name} has {len(labels)} examples to train on"
        )
    elif data.partition == "iid":
        owners = partitions.iid(labels, clients, generator)
    elif data.partition == "dirichlet":
        owners = partitions.dirichlet(labels, clients, generator, data.beta)
    else:
        owners = partitions.by_class(labels, clients, generator, data.classes_per_client)
    return np.split(np.argsort(owners, kind="stable"), np.bincount(owners).cumsum()[:-1])


def encode_file(
    schema: Schema, path: Path, data: SourceSettings | None = None
) -> tuple[list[str], Tensor]:
    """Name and encode new, unlabelled examples. `data` only settles what a table leaves open."""
    from hedgerow.tasks.sources.unlabelled import read_unlabelled

    names, inputs = read_unlabelled(schema.inputs, path, data or SourceSettings())
    return names, torch.from_numpy(inputs.encode(schema.inputs, np.arange(len(names))))


@lru_cache(maxsize=_KEPT)
def _read(settings: SourceSettings) -> Source:
    return DATASETS[settings.name](settings)


@lru_cache(maxsize=_KEPT)
def _encoded(data: DataSettings) -> Dataset:
    train, test = select(data)
    classes = tuple(all_classes(data))
    if not len(test):
        raise HedgerowError(
            f"{len(train)} examples are too few to hold any out for testing: add more, raise "
            "data.test-fraction, or set data.test-path"
        )
    schema = data.declared_schema()
    if schema is None:
        description = Description(classes=(), inputs=train.inputs.describe(train.rows, 1))
        schema = Schema(classes=classes, inputs=merge_inputs([description], 1))
    dataset = Dataset.of(train, test, schema)
    for note in schema.notes:
        log.warning("%s", note)
    return dataset
