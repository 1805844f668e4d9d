"""Which examples train, which test, and what the classes are."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from hedgerow.errors import HedgerowError
from hedgerow.seeds import numpy_generator
from hedgerow.tasks.datasets import class_places
from hedgerow.tasks.partitions import Indices
from hedgerow.tasks.schema import MAX_CLASSES, MAX_NAME, class_key, in_natural_order, listed
from hedgerow.tasks.sources.base import Names, Pool, log

_FEW_CLASSES = 20


def hold_out(pool: Pool, fraction: float) -> tuple[Pool, Pool]:
    """Set aside `fraction` of each class, but never all of a class or of a client."""
    labels = numbered(pool.labels)
    shuffled = numpy_generator("hold-out").permutation(len(pool))
    order = shuffled[np.argsort(labels[shuffled], kind="stable")]
    held = np.zeros(len(pool), bool)
    held[order] = np.diff(np.floor(np.arange(len(pool) + 1) * fraction + 0.5)) > 0
    for groups in [labels] if pool.owners is None else [labels, numbered(pool.owners)]:
        firsts = np.unique(groups, return_index=True)[1]
        held[firsts[np.bincount(groups, ~held) == 0]] = False
    return pool[~held], pool[held]


def capped(pool: Pool, most: int | None) -> Pool:
    """The same sample for every seed."""
    if most is None or most >= len(pool):
        return pool
    return pool[np.sort(numpy_generator("cap").permutation(len(pool))[:most])]


def numbered(names: Names) -> Indices:
    numbers = {name: number for number, name in enumerate(in_natural_order(set(names)))}
    return np.fromiter(map(numbers.get, names), np.int64)


def find_classes(train: Pool) -> tuple[str, ...]:
    """Return the classes of a data set that does not list them."""
    counts = Counter(train.labels)
    if len(counts) > min(MAX_CLASSES, max(_FEW_CLASSES, len(train) // 2)):
        raise HedgerowError(
            f"{len(train):,} training examples have {len(counts):,} different labels, too many to "
            "be classes: check data.label, or list them in data.classes"
        )
    if single := [name for name, count in counts.items() if count == 1]:
        log.warning("classes with only one training example: %s", listed(single))
    check_names(list(counts))
    return in_natural_order(counts)


def check_names(classes: Sequence[str]) -> None:
    spellings = defaultdict(list)
    for name in classes:
        if not 0 < len(name) <= MAX_NAME:
            raise HedgerowError(f"the class {listed([name])} needs 1 to {MAX_NAME} characters")
        spellings[class_key(name)].append(name)
    for alike in spellings.values():
        if len(alike) > 1:
            raise HedgerowError(
                f"the labels {listed(alike)} look like one class: list the classes in "
                "data.classes, with one spelling to join them or each to keep them apart"
            )


def check_labels(pool: Pool, classes: Sequence[str], split: str) -> None:
    if others := [name for name, place in class_places(pool, classes).items() if place is None]:
        raise HedgerowError(
            f"the {split} examples have the labels {listed(others)}, but the classes are "
            f"{listed(classes)}: correct them, or list every class in data.classes"
        )
