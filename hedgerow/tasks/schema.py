"""A model's features and classes, and how an example becomes them. Plain JSON, without torch."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from math import prod
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, model_validator

from hedgerow.errors import HedgerowError, quote
from hedgerow.settings import Settings

CLIP = 10
"""Standardised numbers are clipped to this size."""
MAX_BYTES = 2**22
MAX_CATEGORIES = 256
MAX_CLASSES = 10_000
MAX_COLUMNS = 25_000
MAX_MAGNITUDE = 1e100
MAX_NAME = 200
MAX_SIDE = 1024

_CONTROLS = r"\x00-\x1f\x7f-\x9f"
_REASONS = {
    "empty": "too few values",
    "identifier": "identifiers",
    "text": "free text, or too many different values",
    "constant": "one value throughout",
}
_LISTED = 30

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME, pattern=f"^[^{_CONTROLS}]*$")]
Mean = Annotated[float, Field(ge=-10 * MAX_MAGNITUDE, le=10 * MAX_MAGNITUDE)]
Spread = Annotated[float, Field(ge=0, le=100 * MAX_MAGNITUDE)]


class MisfitError(HedgerowError):
    """Data does not fit a schema. The message quotes no cell, so it may leave a site."""


class Number(Settings):
    """One standardised feature. A date counts as its days since 1899-12-30, as in a spreadsheet."""

    kind: Literal["number"] = "number"
    name: Name
    mean: Mean
    std: Spread
    gaps: bool = False
    """Whether a second feature marks missing values."""

    @property
    def width(self) -> int:
        return 1 + self.gaps


class Category(Settings):
    """A feature for each value. A missing or unlisted value sets none of them."""

    kind: Literal["category"] = "category"
    name: Name
    values: tuple[Name, ...] = Field(max_length=MAX_CATEGORIES)
    gaps: bool = False
    """Whether some training rows set none."""

    @property
    def width(self) -> int:
        return len(self.values)


class Unused(Settings):
    kind: Literal["unused"] = "unused"
    name: Name
    reason: Literal["empty", "identifier", "text", "constant"]


Column = Number | Category | Unused


class Table(Settings):
    kind: Literal["table"] = "table"
    columns: tuple[Annotated[Column, Field(discriminator="kind")], ...] = Field(
        max_length=MAX_COLUMNS
    )

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        names = {fold(column.name) for column in self.columns}
        if len(names) < len(self.columns) or not all(0 < len(name) <= MAX_NAME for name in names):
            raise ValueError("each column needs a name of its own")
        return self

    @property
    def used(self) -> list[Number | Category]:
        return [column for column in self.columns if not isinstance(column, Unused)]

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(column.width for column in self.used),)


class Images(Settings):
    """Pixels run from 0 to `brightest`, and are then standardised alike in every channel."""

    kind: Literal["images"] = "images"
    channels: Literal[1, 3]
    height: int = Field(ge=1, le=MAX_SIDE)
    width: int = Field(ge=1, le=MAX_SIDE)
    brightest: int = Field(255, ge=1, le=255)
    mean: float = Field(ge=0, le=255)
    std: float = Field(ge=0.01, le=255)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.channels, self.height, self.width)


class Counts(Settings):
    """Unnamed counts and frequencies, whose long tails log(1 + x) shortens."""

    kind: Literal["counts"] = "counts"
    width: int = Field(ge=1, le=MAX_COLUMNS)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width,)


Form = Table | Images | Counts


class _Document(Settings):
    format: Literal[1] = 1
    classes: tuple[Name, ...] = Field(max_length=MAX_CLASSES)
    inputs: Form = Field(discriminator="kind")

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("two classes have one name")
        return self

    def to_json(self) -> str:
        return self.model_dump_json(by_alias=True)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read untrusted JSON."""
        problem = f"not a valid {cls.__name__.lower()}"
        if not isinstance(text, str | bytes) or len(text) > MAX_BYTES:
            raise HedgerowError(f"{problem}: expected at most {MAX_BYTES:,} bytes of JSON")
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            place = ".".join(map(str, first["loc"]))
            raise HedgerowError(f"{problem}: {quote(place + ' ' + first['msg'])}") from error


class Description(_Document):
    """What one holder of data says about it."""

    all_classes: bool = False
    """Whether `classes` is the data set's whole list, in its order, and not just those held."""


class Schema(_Document):
    """What every client trains on, and what a saved model expects."""

    @model_validator(mode="after")
    def _learnable(self) -> Self:
        if len(self.classes) < 2:
            raise HedgerowError(
                f"training needs two classes or more, but found {listed(self.classes) or 'none'}"
            )
        if not prod(self.shape):
            raise HedgerowError("; ".join(["no column can serve as a feature", *self.notes]))
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inputs.shape

    @property
    def notes(self) -> list[str]:
        """Say which columns are left out, and why."""
        columns = self.inputs.columns if isinstance(self.inputs, Table) else ()
        unused = [column for column in columns if isinstance(column, Unused)]
        return [
            f"columns left out for holding {words}: {listed(names)}"
            for reason, words in _REASONS.items()
            if (names := [column.name for column in unused if column.reason == reason])
        ]


def tidy(text: str) -> str:
    """Remove the differences that nobody sees: spacing, controls, and how accents are stored."""
    return " ".join(re.sub(f"[{_CONTROLS}]", " ", unicodedata.normalize("NFC", text)).split())


def fold(text: str) -> str:
    return tidy(text.casefold())


def are_class_names(names: Sequence[str]) -> bool:
    distinct = 2 <= len(set(names)) == len(names) <= MAX_CLASSES
    return distinct and all(0 < len(name) <= MAX_NAME for name in names)


def class_key(name: str) -> str:
    """What labels have in common that probably mean one class, as `Spam` and `spam.` do."""
    return fold(unicodedata.normalize("NFKC", name)).removesuffix(".")


def in_natural_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sort so that `site 2` comes before `site 10`, whatever the letter case."""

    def key(name: str) -> tuple[list[str | int], str]:
        parts = re.split("([0-9]{1,18})", name.casefold())
        return [int(part) if place % 2 else part for place, part in enumerate(parts)], name

    return tuple(sorted(names, key=key))


def listed(names: Iterable[str]) -> str:
    """Quote the first few names for a message."""
    names = list(names)
    rest = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(repr(name[:60]) for name in names[:_LISTED]) + rest
