"""Writes that are on the disk when they return."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from hedgerow.errors import HedgerowError


def replace_file(path: Path, *chunks: bytes | memoryview, private: bool = False) -> None:
    with replacing(path, private) as stream:
        stream.writelines(chunks)


@contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """Whatever happens, `path` holds all of its old content or all that was written.

    A private file can at no moment be read by anyone but its owner.
    """
    draft = draft_of(path)
    with _writing(path):
        draft.unlink(missing_ok=True)  # one that a kill left would keep its own permissions
        try:
            opener = partial(os.open, mode=0o600 if private else 0o666)
            with open(draft, "xb", opener=opener) as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(path)
        except BaseException:
            with suppress(OSError):
                draft.unlink()
            raise
        _sync_folder(path.parent)


def append_to_file(path: Path, data: bytes) -> None:
    """A failure may leave a part of `data` at the end, but harms nothing before it."""
    with _writing(path), path.open("ab") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())


def make_folder(path: Path) -> None:
    missing = [folder for folder in (path, *path.parents) if not folder.exists()]
    with _writing(path):
        path.mkdir(parents=True, exist_ok=True)
        for folder in missing:
            _sync_folder(folder.parent)


def draft_of(path: Path) -> Path:
    """Where `replace_file` writes first, and so what a kill can leave behind."""
    return path.with_name(f".{path.name}.partial")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HedgerowError(f"cannot write {path}: {error.strerror}") from error


def _sync_folder(path: Path) -> None:
    """A file's name is in its folder, which reaches the disk apart from the file."""
    if os.name == "posix":  # Windows cannot open a folder
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
