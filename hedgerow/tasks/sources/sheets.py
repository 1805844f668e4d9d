"""Finds the header and the rows of a table in a CSV, Excel or Parquet file."""

import json
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hedgerow.errors import HedgerowError
from hedgerow.tasks.partitions import Indices
from hedgerow.tasks.schema import MAX_COLUMNS, MAX_NAME, are_class_names, fold, listed, tidy
from hedgerow.tasks.sources.base import SourceSettings, log, require_memory
from hedgerow.text_tables import Row, decimal_marks, matches, read_rows

MAX_BYTES = 2**30
SUFFIXES = frozenset({".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".parquet", ".pq"})
_OTHER_WORKBOOKS = frozenset({".xls", ".xlsb", ".ods", ".numbers"})
_BYTES_A_CELL = 48
_CHUNK_CELLS = 2**18
_HEADER_ROWS = 50


@dataclass(frozen=True)
class Sheet:
    """A table under folded column names."""

    name: str
    cells: pa.Table
    lines: Indices
    unit: str = "row"
    decimal: str | None = "."
    """What settles 1.234 in a column that does not settle it itself."""
    code_names: dict[str, list[str]] = field(default_factory=dict)
    """For the columns that Hugging Face stores as class numbers."""

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.lines[row]}"

    def only(self, rows: NDArray[np.bool_]) -> "Sheet":
        if rows.all():
            return self
        return replace(self, cells=self.cells.filter(rows), lines=self.lines[rows])

    def find(self, name: str, key: str) -> str:
        """Return the column that the setting `key` names."""
        if fold(name) not in self.cells.column_names:
            raise _no_column(self.name, name, key, self.cells.column_names)
        return fold(name)


class _NoHeaderError(HedgerowError):
    """No row near the top names a column that was sought."""


def read_sheet(path: Path, settings: SourceSettings, sought: Sequence[str], key: str) -> Sheet:
    """Take as the header the row that names most of the columns `sought`, for the sake of `key`."""
    suffix = path.suffix.lower()
    if suffix in _OTHER_WORKBOOKS:
        raise HedgerowError(f"cannot read {path}: save it as .xlsx or .csv")
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path)
    if suffix in (".xlsx", ".xlsm"):
        return _read_workbook(path, settings.sheet, sought, key)
    separator, rows = read_rows(path, MAX_BYTES)
    sheet = _from_rows(str(path), "line", rows, sought, key)
    return replace(sheet, decimal=settings.decimal or _decimal_mark(sheet, separator))


def from_arrow(name: str, table: pa.Table) -> Sheet:
    code_names = {}
    with suppress(KeyError, TypeError, ValueError, AttributeError):  # Most files have no such note.
        features = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
        code_names = {
            fold(column): names
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
            if are_class_names(names := list(map(tidy, feature["names"])))
        }
    table = table.rename_columns(_column_names(name, table.column_names))
    table = table.select([n for n in table.column_names if not n.startswith("__index_level_")])
    return Sheet(name, table, np.arange(1, len(table) + 1), code_names=code_names)


def _read_parquet(path: Path) -> Sheet:
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            about = file.metadata
            stored = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
            require_room(str(path), about.num_rows * about.num_columns, stored)
            return from_arrow(str(path), file.read())
    except (OSError, pa.ArrowException) as error:
        raise HedgerowError(f"cannot read {path} as Parquet: {error}") from error


def _read_workbook(path: Path, title: str | None, sought: Sequence[str], key: str) -> Sheet:
    import openpyxl

    found, failures = {}, []
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"unpacked, it passes the limit of {MAX_BYTES:,} bytes")
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            pages = [p for p in book.worksheets if title is None or fold(p.title) == fold(title)]
            if not pages:
                raise ValueError(f"data.sheet = {title!r}, but it has {listed(book.sheetnames)}")
            for page in pages:
                page.reset_dimensions()  # Some programs state a wrong size.
                texts = (["" if v is None else str(v) for v in row] for row in page.values)
                name = f"{path}, sheet {page.title!r}"
                try:
                    found[page.title] = _from_rows(name, "row", enumerate(texts, 1), sought, key)
                except _NoHeaderError as error:
                    failures.append(str(error))
    except HedgerowError:
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged file causes.
        raise HedgerowError(f"cannot read {path} as a workbook: {error}") from error
    if not found:
        raise HedgerowError("; ".join(failures[:3]))
    if len(found) > 1:
        raise HedgerowError(f"{path} has several such tables: set data.sheet to {listed(found)}")
    return next(iter(found.values()))


def _from_rows(name: str, unit: str, rows: Iterable[Row], sought: Sequence[str], key: str) -> Sheet:
    filled = (row for row in rows if any(map(str.strip, row[1])))
    top = list(islice(filled, _HEADER_ROWS))
    if not top:
        raise _NoHeaderError(f"{name} is empty")
    wanted = set(map(fold, sought))
    # A title may name the label too, but it fills fewer cells than the header does.
    scores = [
        (len(wanted.intersection(map(fold, cells))), sum(map(bool, cells))) for _, cells in top
    ]
    place = scores.index(max(scores))
    header = top[place][1]
    if not scores[place][0]:
        raise _no_column(name, sought[0], key, filter(None, header))
    named = [at for at, cell in enumerate(header) if fold(cell)]
    names = _column_names(name, [header[at] for at in named])

    lines: list[int] = []
    chunks, nameless, width = [], False, len(header)
    body = chain(top[place + 1 :], filled)
    while True:
        # One flat list, since the garbage collector would walk a list of rows again and again.
        flat: list[str] = []
        for line, cells in islice(body, 1 + _CHUNK_CELLS // width):
            if len(cells) != width:
                beyond = any(map(str.strip, cells[width:]))
                # A workbook's rows end wherever their cells do.
                if unit == "line" and (beyond or len(cells) <= named[-1]):
                    raise HedgerowError(
                        f"{name}, line {line} has {len(cells)} cells, but the header has "
                        f"{named[-1] + 1}: it starts with {cells[0][:40]!r}"
                    )
                nameless |= beyond
                cells = cells[:width] + [""] * (width - len(cells))
            lines.append(line)
            flat += cells
        if not flat:
            break
        require_room(name, len(lines) * len(names))
        chunks.append(
            pa.table([pa.array(flat[at::width], pa.string()) for at in named], names=names)
        )
        nameless |= any("".join(flat[at::width]).strip() for at in set(range(width)) - set(named))
    if not lines:
        raise HedgerowError(f"{name} has a header but no rows")
    if nameless:
        log.warning("%s: a column without a name is left out", name)
    return Sheet(name, pa.concat_tables(chunks), np.array(lines), unit)


def _column_names(name: str, header: Sequence[str]) -> list[str]:
    if len(header) > MAX_COLUMNS:
        raise HedgerowError(f"{name} has {len(header):,} columns: the limit is {MAX_COLUMNS:,}")
    names = [fold(fold(cell)[:MAX_NAME]) or f"__index_level_{n}" for n, cell in enumerate(header)]
    if twice := [column for column, count in Counter(names).items() if count > 1]:
        raise HedgerowError(f"{name} has several columns named {listed(twice)}: rename them")
    return names


def _decimal_mark(sheet: Sheet, separator: str) -> str | None:
    sample = pa.chunked_array([c.chunk(0)[:1000] for c in sheet.cells.columns]).combine_chunks()
    proven = decimal_marks(sample)
    if len(proven) == 1:
        return next(iter(proven))
    # Only where commas are decimal do spreadsheets put points between thousands.
    return "." if separator in ",|" and not matches(sample, r"^\W*\d+,\d+\W*$").any() else None


def require_room(name: str, cells: int, stored: int = 0) -> None:
    size = cells * _BYTES_A_CELL + stored
    require_memory(size, f"reading {name}", "remove rows or columns from it")


def _no_column(name: str, column: str, key: str, columns: Iterable[str]) -> HedgerowError:
    return _NoHeaderError(
        f"{name} has no column {column!r}, which {key} names: its columns are {listed(columns)}"
    )
