"""Carries a run's folder between machines that share no file system."""

import shutil
from contextlib import suppress
from pathlib import Path

from hedgerow.storage.files import make_folder, replace_file

Parcel = dict[str, bytes]

_TRIES = 20


def pack(folder: Path) -> Parcel | None:
    """Return the files as they all stood at one moment, from which a run can always resume.

    None if a run wrote to them during every try.
    """
    for _ in range(_TRIES):
        with suppress(FileNotFoundError):
            before = _stamps(folder)
            parcel = {file.name: file.read_bytes() for file in before}
            if _stamps(folder) == before:
                return parcel
    return None


def unpack(parcel: Parcel, folder: Path) -> Path:
    """Replace the folder as a whole, since a run's files must agree with one another."""
    new, old = (folder.with_name(f".{folder.name}.{age}") for age in ("new", "old"))
    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)
    make_folder(new)
    for name, content in parcel.items():
        replace_file(new / Path(name).name, content, private=name == "checkpoint.pt")
    if folder.exists():
        folder.rename(old)
    new.rename(folder)
    shutil.rmtree(old, ignore_errors=True)
    return folder


def _stamps(folder: Path) -> dict[Path, tuple[int, int, int]]:
    stats = {file: file.stat() for file in folder.glob("[!.]*") if file.is_file()}
    return {file: (stat.st_ino, stat.st_size, stat.st_mtime_ns) for file, stat in stats.items()}
