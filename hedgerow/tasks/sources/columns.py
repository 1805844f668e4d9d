"""Reads one column's cells as text, numbers or dates."""

import re
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hedgerow.errors import HedgerowError
from hedgerow.tasks.schema import MAX_MAGNITUDE, fold, tidy
from hedgerow.tasks.sources.base import Names
from hedgerow.tasks.sources.sheets import Sheet
from hedgerow.text_tables import SPREADSHEET_ERROR, Cells, are_numbers, matches, parse_numbers

if TYPE_CHECKING:
    import pandas as pd

_UNKNOWN = rf"|\?|n/?a|<na>|nan|null|{SPREADSHEET_ERROR}"
_NO_LABEL = re.compile(_UNKNOWN, re.IGNORECASE)
_NO_NUMBER = rf"(?i)^({_UNKNOWN}|none|nat|missing|unknown|\.|[-\x{{2013}}\x{{2014}}]+)$"
_TRIAL_ROWS = 100
_CURRENCIES = "$€£¥₹"
_WHOLE = re.compile(r"-?[0-9]+(\.[0-9]+|,0{1,2})([eE]\+?[0-9]{1,2})?")

_TIME = r"((T|,? )\d{1,2}:\d\d.*)?$"
_YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    rf"(?i)({_YEAR_LAST}|^\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}"
    rf"|^(\d{{1,2}}[- ]{_MONTH}|{_MONTH} \d{{1,2}}),?[- ](\d{{4}}|\d\d)){_TIME}"
)


class ColumnReader:
    """Works on the distinct cells, which are often few, and spreads the result over the rows."""

    def __init__(self, sheet: Sheet, name: str, day_first: bool | None = None) -> None:
        self._sheet, self._name, self._day_first = sheet, name, day_first

    def texts(self) -> Names:
        """Return each row's category, or "" for none."""
        return self._spread([_canonical(cell.casefold()) for cell in self._cells.to_pylist()])

    def labels(self, classes: Collection[str] = ()) -> Names:
        """Return each row's class or client, or "" for none. `classes` may list `NA` or `null`."""
        cells = self._cells.to_pylist()
        if self._name in self._sheet.code_names:
            return self._spread(cells)
        named = set(map(fold, classes))
        missing = {cell for cell in cells if _NO_LABEL.fullmatch(cell) and fold(cell) not in named}
        return self._spread(["" if cell in missing else _canonical(cell) for cell in cells])

    @cached_property
    def tally(self) -> NDArray[np.int64]:
        """How many rows hold a number, a date, and other text."""
        if self._plain is not None:
            return np.array([np.isfinite(self._plain).sum(), 0, 0])
        kinds = (self._numeric, self._dated, self._present & ~self._numeric & ~self._dated)
        counts = np.array([kind[self._codes].sum() for kind in kinds])
        return np.array([0, 0, counts.sum()]) if self._name in self._sheet.code_names else counts

    def numbers(self) -> NDArray[np.float64]:
        """Return each row's number, or NaN for none."""
        return self._values[self._codes] if self._plain is None else self._plain

    @cached_property
    def _plain(self) -> NDArray[np.float64] | None:
        """Most columns hold only numbers as programs write them, which Arrow reads far faster."""
        column = self._sheet.cells[self._name]
        is_coded = self._name in self._sheet.code_names or pa.types.is_boolean(column.type)
        if is_coded or self._sheet.decimal != ".":
            return None
        if pa.types.is_string(column.type):
            column = pc.if_else(pc.equal(column, ""), None, column)
        try:
            # Arrow would fail on every row before it said so.
            column[:_TRIAL_ROWS].cast(pa.float64())
            values: NDArray[np.float64] = column.cast(pa.float64()).to_numpy()
        except pa.ArrowException:
            return None
        return None if (abs(values) > MAX_MAGNITUDE).any() else values

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        column = self._sheet.cells[self._name]
        try:
            return column.cast(pa.large_string()).fill_null("").combine_chunks().dictionary_encode()
        except pa.ArrowException as error:
            raise HedgerowError(
                f"{self._sheet.name}: the column {self._name!r} holds {column.type}, not numbers, "
                "dates or text: add it to data.ignore"
            ) from error

    @property
    def _codes(self) -> NDArray[np.int32]:
        """Each row's place among the cells."""
        return np.asarray(self._encoded.indices)

    @cached_property
    def _cells(self) -> Cells:
        cells = self._encoded.dictionary
        if names := self._sheet.code_names.get(self._name):
            coded = {str(code): text for code, text in enumerate(names)}
            cells = pa.array([coded.get(code, "") for code in cells.to_pylist()], pa.large_string())
        if matches(cells, "[^ -~]|^ |  | $").any():
            return pa.array(map(tidy, cells.to_pylist()), pa.large_string())
        return cells

    @cached_property
    def _values(self) -> NDArray[np.float64]:
        if self.tally[1] > self.tally[0]:
            values, kind = self._days(), "date"
        else:
            remedy = 'set data.decimal to "." or ","'
            values, kind = (
                parse_numbers(self._bare, self._at, self._sheet.decimal, remedy),
                "number",
            )
            values[matches(self._cells, "%$")] /= 100
        for place in np.flatnonzero(self._present & ~(abs(values) <= MAX_MAGNITUDE))[:1]:
            raise HedgerowError(
                f"{self._at(place)}: {self._quote(place)} is not a usable {kind}: correct it or "
                "leave it empty, or add the column to data.categorical or data.ignore"
            )
        return values

    @cached_property
    def _present(self) -> NDArray[np.bool_]:
        return ~matches(self._cells, _NO_NUMBER)

    @cached_property
    def _bare(self) -> Cells:
        """The cells without a percent sign, or the sign of one currency."""
        if not matches(self._cells, f"[%\u2212{_CURRENCIES}]").any():
            return self._cells
        sign = next((s for s in _CURRENCIES if matches(self._cells, f"[{s}]").any()), "$")
        bare = pc.replace_substring(self._cells, "\u2212", "-")
        return pc.replace_substring_regex(bare, f"^(-?)[{sign}] ?| ?[%{sign}]$", r"\1")

    @cached_property
    def _numeric(self) -> NDArray[np.bool_]:
        return are_numbers(self._bare)

    @cached_property
    def _dated(self) -> NDArray[np.bool_]:
        return matches(self._cells, _DATE)

    def _days(self) -> NDArray[np.float64]:
        import pandas as pd

        dates = pd.Series(self._cells.to_pylist(), dtype=object).where(self._dated, "")
        if matches(self._cells, _YEAR_LAST).any():
            dates = self._month_first(dates)
        times = pd.to_datetime(dates, format="mixed", utc=True, errors="coerce")
        seconds = times.dt.tz_localize(None).to_numpy("datetime64[s]")
        return np.asarray((seconds - np.datetime64("1899-12-30")) / np.timedelta64(1, "D"))

    def _month_first(self, dates: "pd.Series[str]") -> "pd.Series[str]":
        parts = dates.str.extract(_YEAR_LAST)
        first, second = parts[0].astype(float), parts[1].astype(float)
        day_first = self._day_first
        if day_first is None and ((first > 12).any() or (second > 12).any()):
            day_first = bool((first > 12).sum() >= (second > 12).sum())
        if day_first is None:
            # Nobody writes the month first with points.
            unsure = first.notna() & (first != second) & ~dates.str.match(r"\d+\.")
            for place in np.flatnonzero(unsure)[:1]:
                raise HedgerowError(
                    f"{self._at(place)}: {self._quote(place)} could start with the day or the "
                    "month: set data.day-first to true or false"
                )
            day_first = True
        ordered = dates.str.replace(
            _YEAR_LAST, r"\2/\1/\3" if day_first else r"\1/\2/\3", regex=True
        )
        # pandas would swap the day and the month of a date that fits only so.
        return ordered.mask((second if day_first else first) > 12, "")

    def _spread(self, texts: list[str]) -> Names:
        return np.array(texts, object)[self._codes]

    def _at(self, place: int) -> str:
        return f"{self._sheet.where(int(np.argmax(self._codes == place)))}, column {self._name!r}"

    def _quote(self, place: int) -> str:
        return repr(self._cells[place].as_py()[:40])


def _canonical(cell: str) -> str:
    """Undo what spreadsheets do to names: TRUE is true, and 12.0 is 12."""
    if cell.lower() in ("true", "false"):
        return cell.lower()
    if _WHOLE.fullmatch(cell) and (value := float(cell.replace(",", "."))).is_integer():
        return str(int(value))
    return cell
