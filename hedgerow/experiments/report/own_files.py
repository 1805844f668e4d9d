"""Writes a report's files, and never replaces or removes one that is not an earlier report's."""

from collections.abc import Iterable, Mapping
from hashlib import file_digest, sha256
from pathlib import Path

from hedgerow.errors import HedgerowError
from hedgerow.experiments.report.page import FILES
from hedgerow.storage.files import make_folder, replace_file

LEDGER = ".report.sha256"
"""Lists what reports have written, as `sha256sum` would."""


def write_own_files(folder: Path, files: Mapping[str, bytes]) -> None:
    ledger = folder / LEDGER
    new = {f"{sha256(content).hexdigest()}  {name}" for name, content in files.items()}
    known = new | set(ledger.read_text("ascii", "replace").splitlines() if ledger.exists() else ())

    def is_ours(path: Path) -> bool:
        if path.is_symlink() or not path.is_file():
            return False
        with path.open("rb") as stream:
            digest = file_digest(stream, "sha256").hexdigest()
        return f"{digest}  {path.relative_to(folder).as_posix()}" in known

    targets = {folder / name: content for name, content in files.items()}
    for path in targets:
        if (path.is_symlink() or path.exists()) and not is_ours(path):
            raise HedgerowError(
                f"{path} was not written by `hedgerow report`, or has been edited since: "
                "move it, or choose another folder with --out"
            )
    make_folder(folder / FILES)
    _record(ledger, known)  # so that a report that is cut short can be written again
    for path in sorted((folder / FILES).iterdir()):
        if path not in targets and is_ours(path):
            path.unlink()
    for path, content in targets.items():
        replace_file(path, content)
    _record(ledger, new)


def _record(ledger: Path, entries: Iterable[str]) -> None:
    replace_file(ledger, "".join(f"{entry}\n" for entry in sorted(entries)).encode())
