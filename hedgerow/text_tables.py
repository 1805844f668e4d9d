"""Reads rows and numbers from text, as people and spreadsheets really save them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hedgerow.errors import HedgerowError

Row = tuple[int, list[str]]
"""A line number, and that line's cells."""
Cells = Any
"""An Arrow array of text. Arrow is imported late."""

MAX_BYTES = 2**26
MAX_LINE = 2**22
SPREADSHEET_ERROR = r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"
_COMMENT = re.compile(f"(?!{SPREADSHEET_ERROR})#.*")
_SEPARATORS = ";\t|,"  # A comma comes last, since it may be a decimal one.
_SAMPLE_LINES = 200
_GROUP_MARKS = {".": "[, '\xa0\u202f\u2019]", ",": "[. '\xa0\u202f\u2019]"}
_NUMBER = {
    mark: rf"^[+-]?((\d+|[1-9]\d{{0,2}}({groups}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][+-]?\d+)?$"
    for mark, groups in _GROUP_MARKS.items()
}


def read_rows(path: Path, max_bytes: int) -> tuple[str, Iterator[Row]]:
    """Return a CSV file's separator and rows."""
    lines = _read_lines(path, max_bytes)
    sample = list(islice(lines, _SAMPLE_LINES))
    separator = max(_SEPARATORS, key=partial(_rows_of_one_width, sample))

    def rows() -> Iterator[Row]:
        reader = csv.reader(
            chain(sample, lines), delimiter=separator, skipinitialspace=True, strict=True
        )
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise HedgerowError(f"{path}, line {line}: {error}: check its quotes") from error

    return separator, rows()


def read_numbers(
    path: Path, widths: Sequence[int], meaning: str, max_rows: int | None = None
) -> tuple[list[int], NDArray[np.float64]]:
    """Return the line numbers and values of a table that holds only numbers, in any of `widths`.

    Blank rows and `#` comments are skipped, and so are titles and headers above the first row.
    `meaning` says, for errors, what a row should hold.
    """
    import pyarrow as pa

    lines: list[int] = []
    flat: list[str] = []
    start, semicolons = "", False
    for number, line in enumerate(_read_lines(path, MAX_BYTES), start=1):
        start = start or line.strip()[:40]
        text = _COMMENT.sub("", line).strip().removesuffix("{}")  # NetworkX ends its rows so
        cells = _split(text)
        if not cells or (not lines and _is_heading(cells, min(widths))):
            continue
        if len(cells) not in widths:
            raise HedgerowError(f"{path}, line {number}: expected {meaning}, not {text[:40]!r}")
        if len(lines) == max_rows:
            raise HedgerowError(f"{path}, line {number}: the limit is {max_rows:,} rows")
        widths, semicolons = [len(cells)], ";" in text
        lines.append(number)
        flat += cells
    if not lines:
        raise HedgerowError(f"{path} has no rows of {meaning}: it starts with {start!r}")

    def where(place: int) -> str:
        return f"{path}, line {lines[place // widths[0]]}"

    values = parse_numbers(pa.array(flat), where, None if semicolons else ".", "remove the mark")
    for place in np.flatnonzero(~np.isfinite(values))[:1]:
        raise HedgerowError(f"{where(place)}: expected {meaning}, not {flat[place][:40]!r}")
    return lines, values.reshape(len(lines), -1)


def matches(cells: Cells, pattern: str) -> NDArray[np.bool_]:
    import pyarrow.compute as pc

    return np.asarray(pc.match_substring_regex(cells, pattern))


def are_numbers(cells: Cells) -> NDArray[np.bool_]:
    return matches(cells, "|".join(_NUMBER.values()))


def decimal_marks(cells: Cells) -> dict[str, int]:
    """Map each decimal mark that some cell proves to the place of the first such cell."""
    point, comma = (matches(cells, _NUMBER[mark]) for mark in ".,")
    proofs = {".": point & ~comma, ",": comma & ~point}
    return {mark: int(proof.argmax()) for mark, proof in proofs.items() if proof.any()}


def parse_numbers(
    cells: Cells, where: Callable[[int], str], decimal: str | None, remedy: str
) -> NDArray[np.float64]:
    """Return each cell's value, or NaN. `decimal` settles 1.234 where the cells prove no mark."""
    import pyarrow.compute as pc

    proven = decimal_marks(cells)
    if len(proven) > 1:
        first, second = sorted(proven.values())
        raise HedgerowError(
            f"{where(second)}: numbers use both ',' and '.' as the decimal mark "
            f"({cells[first].as_py()[:40]!r} and {cells[second].as_py()[:40]!r})"
        )
    mark = next(iter(proven), decimal)
    if mark is None:
        for place in np.flatnonzero(are_numbers(cells) & matches(cells, "[.,]"))[:1]:
            raise HedgerowError(
                f"{where(place)}: the mark in {cells[place].as_py()!r} could be a decimal mark "
                f"or separate thousands: {remedy}"
            )
        mark = "."
    numbers = pc.if_else(matches(cells, _NUMBER[mark]), cells, "nan")
    plain = pc.replace_substring_regex(numbers, rf"{_GROUP_MARKS[mark]}|^\+", "")
    return np.array(pc.replace_substring(plain, mark, ".").cast("float64"))


def _read_lines(path: Path, max_bytes: int) -> Iterator[str]:
    try:
        if path.stat().st_size > max_bytes:
            raise ValueError(f"the limit is {max_bytes:,} bytes")
        with path.open(encoding="utf-8-sig") as file:
            while line := file.readline(MAX_LINE + 1):
                if len(line) > MAX_LINE:
                    raise ValueError(f"a line passes the limit of {MAX_LINE:,} characters")
                yield line
    except (OSError, ValueError) as error:
        raise HedgerowError(f"cannot read {path} as UTF-8 text: {error}") from error


def _rows_of_one_width(lines: list[str], separator: str) -> int:
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        widths.update(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    return max((rows for width, rows in widths.items() if width > 1), default=0)


def _split(line: str) -> list[str]:
    """Lists of numbers are often typed, so each line may have its own separator, or spaces."""
    separator = next((mark for mark in _SEPARATORS if mark in line), None)
    cells = line.split(separator)
    if separator and '"' in line:
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    cells = [cell.strip().strip("\"'").strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_heading(cells: list[str], width: int) -> bool:
    """A row with one mistyped cell must not pass for a title or a header."""
    import pyarrow as pa

    numeric = are_numbers(pa.array(cells))
    like_a_row = numeric.sum() >= width or (len(cells) == width and 2 * numeric.sum() >= width)
    is_value = numeric[0] or cells[0].startswith("#")
    return not (is_value or like_a_row) and any(map(str.isalpha, "".join(cells)))
