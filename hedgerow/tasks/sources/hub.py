"""`huggingface`: a data set from the hub or a local copy, through Flower Datasets."""

import os
from typing import Any

from hedgerow.errors import HedgerowError, unknown
from hedgerow.tasks.sources.base import Source, SourceSettings
from hedgerow.tasks.sources.columns import ColumnReader
from hedgerow.tasks.sources.sheets import Sheet, from_arrow, require_room
from hedgerow.tasks.sources.splits import TEST_SPLITS, training_and_test
from hedgerow.tasks.sources.tables import from_sheets


def read(settings: SourceSettings) -> Source:
    if (settings.repo is None) == (settings.path is None):
        raise HedgerowError(
            "huggingface needs data.repo (a name on the hub) or data.path, not both"
        )
    where = settings.repo or str(settings.path)
    splits = {
        name: from_arrow(f"{where}, split {name!r}", split.with_format("arrow")[:])
        for name, split in _load(where, settings.subset).items()
    }
    if settings.test_split is not None:
        if settings.test_split not in splits:
            raise unknown("data.test-split", settings.test_split, splits)
        chosen = splits.pop(settings.test_split)
        splits = {n: s for n, s in splits.items() if n not in TEST_SPLITS} | {"test": chosen}
    else:  # Benchmarks often hide their test labels.
        splits = {n: s for n, s in splits.items() if n == "train" or _has_labels(s, settings.label)}
    train, test = training_and_test(splits, where)
    require_room(where, train.cells.num_rows * train.cells.num_columns)
    return from_sheets([train], [] if test is None else [test], settings)


def _load(where: str, subset: str | None) -> dict[str, Any]:
    # Both libraries would otherwise report each load, of a local folder too. They read these once.
    os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    try:
        from flwr_datasets import FederatedDataset
    except ImportError as error:
        raise HedgerowError(
            f"huggingface needs Hedgerow's huggingface extra: pip install flwr-datasets ({error})"
        ) from error
    splits: dict[str, Any] = {}

    # The preprocessor is the only public place that sees every split.
    def keep(loaded: Any) -> Any:
        splits.update(loaded)
        return loaded

    try:
        FederatedDataset(
            dataset=where, subset=subset, partitioners={}, preprocessor=keep, shuffle=False
        ).load_split("train")
    except Exception as error:  # The hub, the network and each file format raise their own.
        cause = " ".join(str(error.__cause__ or error).split())[:400]
        raise HedgerowError(f"cannot load {where}: {cause}") from error
    return splits


def _has_labels(sheet: Sheet, label: str) -> bool:
    try:
        return any(ColumnReader(sheet, sheet.find(label, "data.label")).labels())
    except HedgerowError:
        return False
