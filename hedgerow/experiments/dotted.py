"""Reads TOML tables as dotted keys, without knowing what the keys mean."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hedgerow.errors import HedgerowError

Keys = dict[str, Any]

MAX_FILE_BYTES = 2**20


def flatten(tables: Mapping[str, Any], prefix: str = "") -> Keys:
    keys: Keys = {}
    for name, value in tables.items():
        found = (
            flatten(value, f"{prefix}{name}.")
            if isinstance(value, dict)
            else {prefix + name: value}
        )
        if twice := found.keys() & keys.keys():
            raise HedgerowError(f"{min(twice)} is set twice")
        keys.update(found)
    return keys


def read_file(path: Path) -> Keys:
    try:
        return flatten(read_tables(path))
    except RecursionError as error:  # one long dotted key nests as deep as it likes
        raise HedgerowError(f"cannot read {path}: {error}") from error


def read_tables(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"a config is at most {MAX_FILE_BYTES} bytes")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise HedgerowError(f"cannot read {path}: {error}") from error
