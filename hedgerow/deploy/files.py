"""What the bundles of the server and the sites have in common."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import tomli_w

from hedgerow.errors import HedgerowError
from hedgerow.settings import Settings, SettingsT, validated
from hedgerow.storage.files import replace_file

AUTHORITY = "authority.crt"
"""In every bundle: the certificate that the server's and the sites' are checked against."""


@dataclass(frozen=True)
class Bundle:
    folder: Path
    settings_file: ClassVar[str]

    def exists(self) -> bool:
        return (self.folder / self.settings_file).is_file()

    @property
    def authority(self) -> bytes:
        return (self.folder / AUTHORITY).read_bytes()

    @property
    def state(self) -> Path:
        """A private folder for what its processes write."""
        (self.folder / "state").mkdir(mode=0o700, exist_ok=True)
        return self.folder / "state"

    @property
    def secret_file(self) -> Path:
        """What it holds keeps the machine's other users out of the loopback port."""
        return self.state / "loopback.secret"

    def check_private(self) -> None:
        """Copying a bundle can lose its files' permissions."""
        for key in [*self.folder.glob("*.key"), *self.folder.glob("*.pem")]:
            if key.stat().st_mode & 0o077:
                raise HedgerowError(f"other users can read {key}: run chmod 600 on it")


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
