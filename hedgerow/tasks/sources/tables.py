"""`table`: labelled rows from one file or a folder of them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from hedgerow.errors import HedgerowError
from hedgerow.tasks.schema import Images, fold, listed
from hedgerow.tasks.sources.base import Inputs, Pool, Source, SourceSettings, log, names_in
from hedgerow.tasks.sources.columns import ColumnReader
from hedgerow.tasks.sources.features import TableRows
from hedgerow.tasks.sources.files import File, list_files, on_disk
from hedgerow.tasks.sources.pictures import ImageFiles
from hedgerow.tasks.sources.sheets import SUFFIXES, Sheet, read_sheet
from hedgerow.tasks.sources.splits import (
    SPLITS,
    TEST_SPLITS,
    TRAIN_SPLITS,
    split_in,
    training_and_test,
)

_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean):?")


def read(settings: SourceSettings, form: Images | None = None) -> Source:
    path = settings.required_path()
    train, test = _divide(_tables_in(path, settings.test_path), path)
    if settings.test_path is not None:
        test = _tables_in(Path(settings.test_path), settings.path)
    if settings.client_folders and not path.is_dir():
        raise HedgerowError(f"data.client-folders is set, but {path} is not a folder")

    def sheets(files: Sequence[File]) -> list[Sheet]:
        found = [read_sheet(Path(f.name), settings, [settings.label], "data.label") for f in files]
        for sheet in found:
            _refuse_summary(sheet)
        return found

    clients = list(map(_client, train)) if settings.client_folders else None
    return from_sheets(sheets(train), sheets(test or []), settings, clients, form)


def from_sheets(
    train: Sequence[Sheet],
    test: Sequence[Sheet],
    settings: SourceSettings,
    clients: Sequence[str] | None = None,
    form: Images | None = None,
) -> Source:
    """`clients` names the holder of each training sheet."""
    names = _feature_columns(train, settings)
    stated = train[0].code_names.get(train[0].find(settings.label, "data.label"), [])
    pooled = settings.model_copy(update={"client_column": None})
    return Source(
        _pool(train, names, settings, clients, form),
        _pool(test, names, pooled, None, form) if test else None,
        stated,
    )


def _tables_in(path: Path, without: str | None) -> list[File]:
    if not path.is_dir():
        return [on_disk(path)]
    files = [file for file in list_files(path, without) if file.suffix in SUFFIXES]
    if not files:
        raise HedgerowError(f"{path} holds no tables ({', '.join(sorted(SUFFIXES))})")
    firsts: dict[tuple[str, ...], File] = {}
    for file in files:
        # Joined, a workbook and its export would put the same rows in training and in the test.
        if (first := firsts.setdefault(_places(file), file)) is not file:
            raise HedgerowError(
                f"{first.name} and {file.name} look like one table: remove or rename one"
            )
    return files


def _divide(files: list[File], where: Path) -> tuple[list[File], list[File] | None]:
    """Go by names such as `train.csv` and `test/a.csv`. If none says train, the unmarked do."""
    splits = defaultdict(list)
    for file in files:
        marks = filter(None, map(split_in, reversed(_places(file))))
        splits[next(marks, file.parts[-1])].append(file)
    if splits.keys() & TRAIN_SPLITS:
        return training_and_test(splits, where)
    test = next((splits.pop(name) for name in TEST_SPLITS if name in splits), None)
    if not (test and splits):
        return files, None
    return [file for file in files if file not in test], test


def _refuse_summary(sheet: Sheet) -> None:
    for column in sheet.cells.columns if len(sheet) else ():
        if (word := column[-1].as_py()) in ("", None):
            continue
        if _SUMMARY.fullmatch(fold(str(word))) and column.to_pylist().count(word) == 1:
            last = sheet.where(len(sheet) - 1)
            raise HedgerowError(f"{last} is a {word!r} row, not an example: remove it")
        return


def _places(file: File) -> tuple[str, ...]:
    return (*file.parts[:-1], Path(file.parts[-1]).stem)


def _client(file: File) -> str:
    return next((part for part in _places(file) if part.lower() not in SPLITS), file.parts[0])


def _feature_columns(sheets: Sequence[Sheet], settings: SourceSettings) -> list[str]:
    def named(key: str, text: str | None) -> set[str]:
        return {sheets[0].find(name, f"data.{key}") for name in names_in(text)}

    named("categorical", settings.categorical)
    held = {name for sheet in sheets for name in sheet.cells.column_names}
    names = (named("features", settings.features) or held) - named("ignore", settings.ignore)
    names.discard(sheets[0].find(settings.label, "data.label"))
    if settings.client_column is not None:
        names.discard(sheets[0].find(settings.client_column, "data.client-column"))
    return sorted(names)


def _pool(
    sheets: Sequence[Sheet],
    names: Sequence[str],
    settings: SourceSettings,
    clients: Sequence[str] | None,
    form: Images | None,
) -> Pool:
    labelled, labels, owners = [], [], []
    for place, whole in enumerate(sheets):
        column = ColumnReader(whole, whole.find(settings.label, "data.label"))
        found = column.labels(settings.class_names)
        sheet = whole.only(found != "")
        if not len(sheet):
            raise HedgerowError(f"{whole.name}: no row has a value under {settings.label!r}")
        if lost := len(whole) - len(sheet):
            first = whole.where(int(np.argmax(found == "")))
            log.warning("rows left out for having no label: %d, first at %s", lost, first)
        labelled.append(sheet)
        labels += found[found != ""].tolist()
        if settings.client_column is not None:
            owners += _owners(sheet, settings.client_column)
        elif clients:
            owners += [clients[place]] * len(sheet)
    return Pool.of(_inputs(labelled, names, settings, form), labels, owners or None)


def _owners(sheet: Sheet, column: str) -> list[str]:
    owners = list(ColumnReader(sheet, sheet.find(column, "data.client-column")).labels())
    if "" in owners:
        raise HedgerowError(
            f"{sheet.where(owners.index(''))} names no client under {column!r}: the cell is empty, "
            "or marks a missing value, as NA does"
        )
    return owners


def _inputs(
    sheets: Sequence[Sheet], names: Sequence[str], settings: SourceSettings, form: Images | None
) -> Inputs:
    pictures = [f.name for f in sheets[0].cells.schema if f.name in names and _is_image(f.type)]
    if not pictures:
        return TableRows(sheets, names, settings)
    if len(pictures) > 1:
        raise HedgerowError(
            f"{sheets[0].name} has several image columns: set data.features to {listed(pictures)}"
        )
    files = [
        File(sheet.where(row), (), partial(_image_bytes, cell))
        for sheet in sheets
        for row, cell in enumerate(sheet.cells[sheet.find(pictures[0], "another file")])
    ]
    return ImageFiles(files, settings.image_size, form)


def _is_image(kind: pa.DataType) -> bool:
    """As Hugging Face stores one."""
    return bool(pa.types.is_struct(kind)) and set(kind.names) == {"bytes", "path"}


def _image_bytes(cell: pa.StructScalar) -> bytes:
    image = cell.as_py() or {}
    if image.get("bytes"):
        return bytes(image["bytes"])
    if not image.get("path"):
        raise OSError("it has no image")
    return on_disk(Path(image["path"])).read()
