"""The base of everything that a user can configure."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict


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


def absolute(path: str | Path) -> Path:
    # `Path.expanduser` raises on a name such as "~draft".
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


UserPath = Annotated[str, AfterValidator(lambda path: str(absolute(path)))]
"""Made absolute at once, since hosts and resumed runs have other working directories."""
