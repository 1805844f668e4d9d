"""What a report is made of, before it becomes a page and files."""

import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Iterable[Sequence[object]]
    """Read once, so a long table need never be in memory."""

    @classmethod
    def of(cls, title: str, records: Sequence[Mapping[str, Any]]) -> "Table":
        """Make a column of each key that has a value somewhere."""
        keys = dict.fromkeys(key for record in records for key in record)
        columns = [key for key in keys if any(record.get(key) is not None for record in records)]
        return cls(title, columns, [[record.get(key) for key in columns] for record in records])


@dataclass(frozen=True)
class Chart:
    data: Table
    """The numbers that it shows. Their title is the chart's too."""
    draw: Callable[[Axes], None]
    caption: str = ""
    size: tuple[float, float] = (4.8, 3.3)
    """In inches, without the title and the legend."""


@dataclass(frozen=True)
class Section:
    """It is left out if it has no chart, table or finding."""

    title: str
    about: str = ""
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    finding: str = ""
    """Says why there is nothing to draw."""
    folded: bool = False


@dataclass(frozen=True)
class Report:
    title: str
    outline: Sequence[str]
    figures: Mapping[str, str]
    """The headline figures, by name."""
    sections: Sequence[Section]
    warnings: Sequence[str]


def printable(text: object) -> str:
    """Replace control characters and lone surrogates, which XML and UTF-8 cannot hold."""
    text = str(text)
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def wrapped(text: object, width: int, lines: int = 3) -> str:
    """Fit a user's words into a chart. The tables hold them whole."""
    text = printable(text)[: 2 * width * lines]
    for pair in re.findall(r"\S+ = \S+", text):
        if len(pair) <= width:  # keep a key with its value
            text = text.replace(pair, pair.replace(" ", "\N{NO-BREAK SPACE}"))
    parts = textwrap.wrap(text, width, break_on_hyphens=width < 30)
    return "\n".join(parts[:lines]) + ("…" if len(parts) > lines else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def titled(subject: str, place: str) -> str:
    return f"{subject}: {place}" if place else subject
