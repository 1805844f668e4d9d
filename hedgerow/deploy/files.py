"""The small files of a bundle."""

import tomllib
from pathlib import Path

import tomli_w

from hedgerow.errors import HedgerowError
from hedgerow.settings import Settings, SettingsT, validated
from hedgerow.storage.files import replace_file

AUTHORITY = "authority.crt"
"""In every bundle: the certificate that the server's and the sites' are checked against."""


def read_settings(kind: type[SettingsT], path: Path) -> SettingsT:
    try:
        return validated(kind, tomllib.loads(path.read_text("utf-8-sig")), "this file")
    except (OSError, ValueError, RecursionError, HedgerowError) as error:
        raise HedgerowError(f"cannot read {path}: {error}") from error


def write_settings(path: Path, settings: Settings) -> None:
    tables = settings.model_dump(by_alias=True, exclude_none=True, exclude_unset=True)
    replace_file(path, tomli_w.dumps(tables).encode(), private=True)


def new_folder(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(path.iterdir()):
        raise HedgerowError(f"{path} is not empty: choose another folder")
    return path
