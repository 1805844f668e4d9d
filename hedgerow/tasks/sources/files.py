"""The files in a folder or a zip archive, and downloads."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from hedgerow.errors import HedgerowError

MAX_DEPTH = 16
MAX_FILES = 2_000_000
MAX_FILE_BYTES = 2**28
_LITTER = (".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini")


@dataclass(frozen=True, slots=True)
class File:
    name: str
    """For messages. For a file on disk, its path."""
    parts: tuple[str, ...]
    """Its place below the folder that was listed."""
    fetch: Callable[[], bytes]

    @property
    def suffix(self) -> str:
        return "." + self.parts[-1].rpartition(".")[2].lower()

    def read(self) -> bytes:
        try:
            return self.fetch()
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise HedgerowError(f"cannot read {self.name}: {error}") from error


def on_disk(path: Path, parts: tuple[str, ...] = ()) -> File:
    return File(str(path), parts or (path.name,), partial(_read_file, path))


def list_files(root: Path, without: str | None = None) -> list[File]:
    """Return what a folder or zip holds, in order and without hidden files; or the file itself.

    `without` is a file or folder to leave out, should it lie within the folder.
    """
    try:
        root.stat()
        if root.is_dir():
            found = _walk(root, (), Path(without) if without else None)
        elif root.suffix.lower() == ".zip":
            found = _unzip(root)
        else:
            return [on_disk(root)]
        files = list(islice(found, MAX_FILES + 1))
    except (OSError, zipfile.BadZipFile) as error:
        raise HedgerowError(f"cannot read {root}: {error}") from error
    if len(files) > MAX_FILES:
        raise HedgerowError(f"{root} passes the limit of {MAX_FILES:,} files")
    return sorted(files, key=lambda file: file.parts)


def download(title: str, fetch: Callable[[Path], object]) -> Path:
    """Let `fetch` fill the cache folder, one process at a time, and return the folder."""
    from filelock import FileLock

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hedgerow"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / f".{title}.lock"):
            fetch(cache)
    except (OSError, RuntimeError) as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise HedgerowError(
            f"cannot download {title} into {cache}: set data.path to a copy of it ({cause})"
        ) from error
    return cache


def download_file(title: str, url: str, md5: str) -> Path:
    from torchvision.datasets.utils import download_url

    return download(title, partial(download_url, url, md5=md5)) / url.rpartition("/")[2]


def _walk(folder: Path, above: tuple[str, ...], without: Path | None) -> Iterator[File]:
    if len(above) > MAX_DEPTH:
        raise OSError(f"{folder} is over {MAX_DEPTH} folders deep: does a link lead back up?")
    for path in folder.iterdir():
        is_left_out = without and path.name == without.name and path.samefile(without)
        if not (is_left_out or path.name.startswith(_LITTER)):
            parts = (*above, path.name)
            yield from _walk(path, parts, without) if path.is_dir() else [on_disk(path, parts)]


def _unzip(path: Path) -> Iterator[File]:
    archive = zipfile.ZipFile(path)
    for member in archive.infolist():
        parts = tuple(part for part in member.filename.split("/") if part != ".")
        if not (member.is_dir() or any(part.startswith(_LITTER) for part in parts)):
            yield File(
                f"{member.filename} in {path}", parts, partial(_read_member, archive, member)
            )


def _read_file(path: Path) -> bytes:
    check_size(path.stat().st_size)
    return path.read_bytes()


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    check_size(member.file_size)
    with archive.open(member) as stream:
        return stream.read(member.file_size)


def check_size(size: int) -> None:
    if not 0 < size <= MAX_FILE_BYTES:
        raise OSError(f"it holds {size:,} bytes, outside 1 to {MAX_FILE_BYTES:,}")
