"""Reads a table of numbers as people and spreadsheets really save it."""

from collections.abc import Iterator
from math import isfinite
from pathlib import Path

from hedgerow.errors import HedgerowError

MAX_BYTES = 2**26


def read_numbers(path: Path, columns: int, meaning: str) -> Iterator[tuple[int, list[float]]]:
    """Yield each row with its line number. `meaning` says, for errors, what a row should hold.

    Blank rows and `#` comments are skipped, and so are titles and headers above the first row.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"the limit is {MAX_BYTES} bytes")
        text = path.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise HedgerowError(f"cannot read {path} as UTF-8 text: {error}") from error
    begun, marks = False, set()
    for number, line in enumerate(text.split("\n"), start=1):
        cells = _cells(line.partition("#")[0].removesuffix("{}"))  # NetworkX ends its rows so
        values = list(map(_number, cells))
        numbers = [value for value in values if value is not None]
        if not cells or (not begun and _is_heading(line, values, columns)):
            continue
        where = f"{path}, line {number}"
        if len(numbers) < len(cells):
            raise HedgerowError(
                f"{where}: expected {meaning}, not {cells[values.index(None)][:40]!r}"
            )
        if len(cells) != columns:
            raise HedgerowError(f"{where}: expected {meaning}, not {len(cells)} numbers")
        marks |= set("".join(cells)) & {",", "."}
        if len(marks) > 1:
            raise HedgerowError(
                f"{where}: numbers use both ',' and '.': remove thousands separators"
            )
        begun = True
        yield number, numbers
    if not begun:
        raise HedgerowError(
            f"{path} has no rows of {meaning}: it starts with {text.strip()[:40]!r}"
        )


def _is_heading(line: str, values: list[float | None], columns: int) -> bool:
    """A row with one mistyped cell must not pass for a title or a header."""
    numbers = len(values) - values.count(None)
    like_a_row = numbers >= columns or (len(values) == columns and 2 * numbers >= columns)
    return values[0] is None and not like_a_row and any(map(str.isalpha, line))


def _cells(line: str) -> list[str]:
    separator = next((mark for mark in ";\t|," if mark in line.strip()), None)
    cells = [cell.strip().strip("\"'").strip() for cell in line.split(separator)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _number(cell: str) -> float | None:
    try:
        value = float(cell.replace(",", "."))  # where a comma did not separate, it is decimal
    except ValueError:
        return None
    return value if isfinite(value) else None
