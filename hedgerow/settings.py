"""The base of everything that a user can configure."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from hedgerow.errors import HedgerowError


class Settings(BaseModel):
    """Strict, immutable options: `batch_size` in Python is `batch-size` in a config."""

    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        allow_inf_nan=False,
        defer_build=True,
        extra="forbid",
        frozen=True,
        strict=True,
        validate_by_name=True,
    )


SettingsT = TypeVar("SettingsT", bound=Settings)


def validated(
    kind: type[SettingsT], table: Mapping[str, Any], owner: str, prefix: str = ""
) -> SettingsT:
    """Build settings from a table, or name the first key at fault."""
    try:
        return kind.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        key = prefix + ".".join(map(str, first["loc"]))
        if first["type"] == "missing":
            raise HedgerowError(f"{key} is required") from error
        if first["type"] == "extra_forbidden":
            raise HedgerowError(f"{key} is not an option of {owner}") from error
        problem = first["msg"].replace("Input should", "it should")
        raise HedgerowError(f"{key} = {first['input']!r}: {problem}") from error


def absolute(path: str | Path) -> Path:
    # `Path.expanduser` raises on a name such as "~draft".
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


Device = Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:(0|[1-9]\d?))?)$")]
UserPath = Annotated[str, AfterValidator(lambda path: str(absolute(path)))]
"""Made absolute at once, since hosts and resumed runs have other working directories."""
