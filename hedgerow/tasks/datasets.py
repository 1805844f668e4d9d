"""The data sets, each encoded whole into tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name

import numpy as np

from hedgerow.late import Tensor, torch
from hedgerow.tasks.partitions import Indices
from hedgerow.tasks.schema import Images, MisfitError, Schema, class_key
from hedgerow.tasks.sources.base import Pool, Source, SourceSettings


@dataclass(frozen=True)
class Reader:
    """Imported only when it is used."""

    function: str
    options: tuple[str, ...] = ("path",)
    """The fields of `SourceSettings` that it takes."""

    def __call__(self, settings: SourceSettings) -> Source:
        source: Source = resolve_name(f"hedgerow.tasks.sources.{self.function}")(settings)
        return source


_FILES = ("path", "test_path", "client_folders", "image_size")
_COLUMNS = ("label", "features", "ignore", "categorical", "client_column", "day_first")

DATASETS = {
    "digits": Reader("small_sets:read_digits", ()),
    "mnist": Reader("small_sets:read_mnist"),
    "fashion-mnist": Reader("small_sets:read_fashion_mnist"),
    "cifar10": Reader("cifar:read"),
    "tiny-imagenet": Reader("image_sets:read_tiny_imagenet"),
    "spambase": Reader("small_sets:read_spambase"),
    "table": Reader("tables:read", (*_FILES, *_COLUMNS, "sheet", "decimal")),
    "images": Reader("image_folders:read", _FILES),
    "huggingface": Reader(
        "hub:read", ("path", "repo", "subset", "test_split", "image_size", *_COLUMNS)
    ),
}
OWN_DATA = ("table", "images", "huggingface")
"""The names that stand for whatever the user brings."""


@dataclass(frozen=True)
class Examples:
    inputs: Tensor
    labels: Tensor

    @classmethod
    def of(cls, pool: Pool, schema: Schema) -> Examples:
        labels = class_numbers(pool, schema.classes)
        inputs = pool.inputs.encode(schema.inputs, pool.rows)
        return cls(torch.from_numpy(inputs), torch.from_numpy(labels))

    def to(self, device: torch.device) -> Examples:
        return Examples(self.inputs.to(device), self.labels.to(device))


@dataclass(frozen=True)
class Dataset:
    train: Examples
    test: Examples
    classes: int
    black_and_white: tuple[float, float] | None = None
    """For images: what the darkest and brightest pixels become."""
    schema: Schema = field(kw_only=True)

    @staticmethod
    def of(train: Pool, test: Pool, schema: Schema) -> Dataset:
        return Dataset.encoded(Examples.of(train, schema), Examples.of(test, schema), schema)

    @staticmethod
    def encoded(train: Examples, test: Examples, schema: Schema) -> Dataset:
        form, extremes = schema.inputs, None
        if isinstance(form, Images):
            extremes = (-form.mean / form.std, (form.brightest - form.mean) / form.std)
        return Dataset(train, test, len(schema.classes), extremes, schema=schema)

    def to(self, device: torch.device) -> Dataset:
        return replace(self, train=self.train.to(device), test=self.test.to(device))


def class_places(pool: Pool, classes: Sequence[str]) -> dict[str, int | None]:
    """Find each of the pool's labels among `classes`: as it is spelt, or else nearly so."""
    exact = {name: place for place, name in enumerate(classes)}
    near = {class_key(name): place for name, place in exact.items()}
    return {name: exact.get(name, near.get(class_key(name))) for name in dict.fromkeys(pool.labels)}


def class_numbers(pool: Pool, classes: Sequence[str]) -> Indices:
    numbers = list(map(class_places(pool, classes).get, pool.labels))
    if None in numbers:
        raise MisfitError(
            "some examples belong to a class that the schema lacks (a site does not name a class "
            "of which it has only a few): list every class in the server's data.classes"
        )
    return np.array(numbers, np.int64)
