"""One deployed site's own data: described without its rows, then encoded to the agreed schema."""

from collections import Counter
from dataclasses import dataclass

import torch

from hedgerow.errors import HedgerowError
from hedgerow.tasks import selection
from hedgerow.tasks.agreement import wrong_inputs
from hedgerow.tasks.data import (
    DataSettings,
    all_classes,
    read_source,
    select,
    shards,
    split,
    stated_classes,
)
from hedgerow.tasks.datasets import Dataset, Examples, class_numbers
from hedgerow.tasks.schema import (
    MAX_CLASSES,
    Description,
    MisfitError,
    Schema,
    Table,
    in_natural_order,
)
from hedgerow.tasks.sources.base import Pool

LEAST_ROWS = 5
"""A site names no class or category that fewer of its rows share."""


@dataclass(frozen=True)
class Share:
    """One client's shard in the simulation of `clients` clients with this `seed`."""

    client: int
    clients: int
    seed: int

    def __post_init__(self) -> None:
        if not 0 <= self.client < self.clients:
            raise HedgerowError(f"there is no share {self.client}: use 0 to {self.clients - 1}")


def describe_site(data: DataSettings, share: Share | None = None) -> str:
    """Return the JSON that `agree` takes. Like the simulation, a share is scaled by the whole."""
    _held(data, share)  # An impossible share should fail now, and not in the first round.
    train, _ = select(data)
    stated = tuple(stated_classes(data))
    counts = Counter(split(data)[0].labels)
    common = [name for name, count in counts.items() if count >= LEAST_ROWS]
    if not stated:
        selection.check_names(common)
        if len(common) > MAX_CLASSES:
            raise HedgerowError(f"the limit is {MAX_CLASSES} classes: check data.label")
    return Description(
        classes=stated or in_natural_order(common),
        all_classes=bool(stated),
        inputs=train.inputs.describe(train.rows, LEAST_ROWS),
    ).to_json()


def load_site(data: DataSettings, schema: Schema, share: Share | None = None) -> Dataset:
    """Encode the site's examples. A very small site may have none to test on."""
    if isinstance(schema.inputs, Table):
        # The server is not trusted: updates would tell it which of its guessed names are here.
        own = Description.from_json(describe_site(data, share))
        if reason := wrong_inputs(own, schema.inputs):
            raise MisfitError(f"this site does not fit the schema: {reason}")
    return Dataset.of(*_held(data, share), schema)


def load_server(data: DataSettings | None, schema: Schema) -> Dataset:
    """A server has no training examples, and test examples only if it is given data."""
    nothing = Examples(torch.zeros(0, *schema.shape), torch.zeros(0, dtype=torch.int64))
    return Dataset.encoded(nothing, load_test_set(data, schema) if data else nothing, schema)


def load_test_set(data: DataSettings, schema: Schema) -> Examples:
    """For a server: the data set's test split if it has one, and otherwise all of it."""
    source = read_source(data)
    test = selection.capped(source.test or source.train, data.max_test)
    selection.check_labels(test, schema.classes, "test")
    return Examples.of(test, schema)


def _held(data: DataSettings, share: Share | None) -> tuple[Pool, Pool]:
    train, test = select(data)
    if share is None:
        return train, test
    labels = class_numbers(train, all_classes(data))
    rows = shards(train, labels, data, share.clients, share.seed)[share.client]
    return train[rows], test[share.client :: share.clients]
