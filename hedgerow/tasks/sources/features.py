"""Table rows as inputs: decides what each column holds, and turns it into features."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from hedgerow.tasks.partitions import Indices
from hedgerow.tasks.schema import (
    CLIP,
    MAX_CATEGORIES,
    MAX_NAME,
    Category,
    Column,
    Form,
    MisfitError,
    Number,
    Table,
    Unused,
    fold,
)
from hedgerow.tasks.sources.base import (
    Features,
    Names,
    SourceSettings,
    blank_features,
    expect,
    log,
    mean_and_std,
    names_in,
)
from hedgerow.tasks.sources.columns import ColumnReader
from hedgerow.tasks.sources.sheets import Sheet

_IDENTIFIER = re.compile(r"(.*[\W_])?(id|uuid|guid|name|surname|e-?mail)|unnamed: \d+")
# At a real site, whose categories go to the server, these are kept back unless it lists them.
_PERSON = re.compile(
    r"(.*[\W_])?(patient|person|subject|participant|customer|client|user|member|employee|student"
    r"|doctor|physician|author|owner|contact|address|phone)s?|(full|first|last|user|nick)name"
)
_SENT_UNASKED = 32
_PADDED = re.compile("0+[1-9][0-9]*")
_SERIAL_ROWS = 20


class TableRows:
    """The rows of several sheets, one after another, of which only the columns `names` are used."""

    def __init__(
        self, sheets: Sequence[Sheet], names: Sequence[str], settings: SourceSettings
    ) -> None:
        self._sheets, self._settings = sheets, settings
        self._readers: dict[str, list[ColumnReader]] = {name: [] for name in names}
        self._categorical = set(map(fold, names_in(settings.categorical)))

    def describe(self, rows: Indices, least: int) -> Form:
        return Table(columns=tuple(self._describe(name, rows, least) for name in self._readers))

    def encode(self, form: Form, rows: Indices) -> Features:
        columns = expect(form, Table).used
        for column in columns:
            if fold(column.name) not in self._readers:
                raise MisfitError(f"the column {column.name!r} is missing, or set to be left out")
        features, start = blank_features(len(rows), form), 0
        for column in columns:
            block = features[:, start : start + column.width]
            start += column.width
            if isinstance(column, Number):
                values = self._numbers(fold(column.name))[rows]
                missing = np.isnan(values)
                spread = column.std or 1.0
                centred = np.where(missing, 0, values - column.mean)
                block[:, 0] = centred.clip(-CLIP * spread, CLIP * spread) / spread
                block[:, 1:] = missing[:, None]
            else:
                self._mark(block, column, self._texts(fold(column.name))[rows])
        return features

    def _describe(self, name: str, rows: Indices, least: int) -> Column:
        if name in self._categorical:
            return self._describe_text(name, rows, least, chosen=True)
        chosen = self._settings.features is not None
        if not chosen and _IDENTIFIER.fullmatch(name):
            return Unused(name=name, reason="identifier")
        numbers, dates, texts = sum((reader.tally for reader in self._read(name)), np.zeros(3))
        if texts and texts >= numbers + dates:
            return self._describe_text(name, rows, least, chosen)
        everything = self._numbers(name)
        if not (chosen or dates) and _is_serial(everything, name):
            return Unused(name=name, reason="identifier")
        values = np.sort(everything[rows][~np.isnan(everything[rows])])
        if len(values) < 2 * least - 1:
            return Unused(name=name, reason="empty")
        # A few extreme rows would otherwise show through the statistics.
        extreme = min(least - 1, (len(values) + 1) // 10)
        mean, std = mean_and_std(values.clip(values[extreme], values[-1 - extreme]))
        return Number(name=name, mean=mean, std=std, gaps=len(values) < len(rows))

    def _describe_text(self, name: str, rows: Indices, least: int, chosen: bool) -> Column:
        counts = Counter(filter(None, self._texts(name)[rows]))
        ranked = sorted(counts, key=lambda value: (-counts[value], value))[:MAX_CATEGORIES]
        values = [v for v in ranked if counts[v] >= max(2, least) and len(v) <= MAX_NAME]
        covered = sum(counts[value] for value in values)
        if counts.total() < 2 * least:
            return Unused(name=name, reason="empty")
        if least > 1 and not chosen and len(counts) > 2:  # Two values are a yes and a no.
            if _PERSON.fullmatch(name):
                return Unused(name=name, reason="identifier")
            if len(values) > _SENT_UNASKED:
                return Unused(name=name, reason="text")
        if not values or (not chosen and 2 * covered < counts.total()):
            return Unused(name=name, reason="text")
        return Category(name=name, values=tuple(values), gaps=covered < len(rows))

    @staticmethod
    def _mark(block: Features, column: Category, texts: Names) -> None:
        places = {fold(value): place for place, value in enumerate(column.values)}
        # Spreadsheets and pandas turn the code 01234 into 1234.
        places = {
            code.lstrip("0"): at for code, at in places.items() if _PADDED.fullmatch(code)
        } | places
        found = np.fromiter(map(places.get, texts, repeat(-1)), np.int64)
        block[found >= 0, found[found >= 0]] = 1
        unlisted = int(((found < 0) & (texts != "")).sum())
        if 2 * unlisted > len(texts):
            log.warning("column %r: most values are none of the known categories", column.name)

    def _read(self, name: str) -> list[ColumnReader]:
        if not self._readers[name]:
            self._readers[name] = [
                ColumnReader(sheet, sheet.find(name, "another file"), self._settings.day_first)
                for sheet in self._sheets
            ]
        return self._readers[name]

    def _numbers(self, name: str) -> NDArray[np.float64]:
        return np.concatenate([reader.numbers() for reader in self._read(name)])

    def _texts(self, name: str) -> Names:
        return np.concatenate([reader.texts() for reader in self._read(name)])


def _is_serial(values: NDArray[np.float64], name: str) -> bool:
    """Whole numbers that never repeat, though so dense that measurements would, or named so."""
    if len(values) < _SERIAL_ROWS or not (values == values.round()).all():
        return False
    is_dense = np.ptp(values) < 2 * len(values)
    return bool(is_dense or name.endswith("id")) and len(np.unique(values)) == len(values)
