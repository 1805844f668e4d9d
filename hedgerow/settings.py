"""The base of everything that a user can configure."""

from pydantic import BaseModel, ConfigDict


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
