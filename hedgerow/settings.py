"""The base of everything that a user can configure."""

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


UserPath = Annotated[str, AfterValidator(lambda path: str(Path(path).expanduser().absolute()))]
"""Made absolute at once, since hosts and resumed runs have other working directories."""
