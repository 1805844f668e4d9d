"""Writes CSV in which no text can run as a formula."""

import csv
import re
from collections.abc import Iterable
from typing import TextIO

_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def write_csv(stream: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """Write the rows, the header first, to a stream that was opened with `newline=""`."""
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    """An apostrophe tells a spreadsheet that text follows. A label such as "-1" needs none."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
