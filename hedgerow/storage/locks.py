"""Locks that end with the process that holds them, however it ends."""

from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from hedgerow.errors import HedgerowError


def lock(file: Path, refusal: str, patience: float = 0) -> AbstractContextManager[object]:
    """Take the lock, or raise `refusal` after `patience` seconds."""
    try:
        return FileLock(file).acquire(timeout=patience)
    except Timeout as error:
        raise HedgerowError(refusal) from error
