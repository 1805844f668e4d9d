"""The names that mark a file or folder as training or test data."""

import re
from collections.abc import Mapping
from typing import TypeVar

from hedgerow.errors import HedgerowError
from hedgerow.tasks.sources.base import log

Split = TypeVar("Split")

TRAIN_SPLITS = ("train", "training")
TEST_SPLITS = ("test", "testing", "validation", "valid", "val")
SPLITS = TRAIN_SPLITS + TEST_SPLITS
_MARKED = re.compile(rf"(?:.*[-_. ])?({'|'.join(SPLITS)})(?:[-_. ]?(?:\d|data|set|images).*)?")


def split_in(name: str) -> str | None:
    """Return the split that `heart_test`, `Training Set` or `train-00000-of-00002` marks."""
    match = _MARKED.fullmatch(name.lower())
    return match[1] if match else None


def training_and_test(splits: Mapping[str, Split], where: object) -> tuple[Split, Split | None]:
    """Choose among named splits, and say which are not used."""
    train, test = (
        next((name for name in names if name in splits), None)
        for names in (TRAIN_SPLITS, TEST_SPLITS)
    )
    if train is None:
        raise HedgerowError(f"{where} has no labelled split named train, only {sorted(splits)}")
    if unused := sorted(splits.keys() - {train, test}):
        log.warning("%s: these splits are not used: %s", where, unused)
    return splits[train], splits[test] if test else None
