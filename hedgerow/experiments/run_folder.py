"""Writes a run's folder, in an order that lets a run be taken up again wherever it broke."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from tempfile import mkdtemp
from time import strftime
from typing import Any

import numpy as np
import safetensors.numpy
import tomli_w

from hedgerow.errors import HedgerowError
from hedgerow.experiments.config import Config
from hedgerow.experiments.origin import Origin
from hedgerow.experiments.saved_run import SUMMARY_FORMAT, SavedRun
from hedgerow.layout import Arrays
from hedgerow.storage.files import append_to_file, draft_of, make_folder, replace_file
from hedgerow.storage.locks import lock
from hedgerow.storage.state import load_state, save_state
from hedgerow.tasks.model_file import model_bytes
from hedgerow.tasks.task import Task

_LOCK = ".lock"


@dataclass(frozen=True)
class Checkpoint:
    round: int
    model: Arrays
    secret: bytes
    state: Mapping[Any, Any]
    """Anything that `save_state` takes."""


class RunFolder(SavedRun):
    """To record a run: hold `locked`, call `restore`, and then `record_round` for each line."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path)
        self._origin: Origin | None = None
        self._log_digest = sha256()

    @classmethod
    def create(cls, path: Path | None, config: Config) -> "RunFolder":
        """Claim a new or empty folder; with no path, a new one under `runs`."""
        if path is None:
            make_folder(Path("runs"))
            path = Path(mkdtemp(prefix=strftime("%Y%m%d-%H%M%S-"), dir="runs"))
        folder = cls(path)
        make_folder(folder.path)
        folder.check_empty()  # before the lock, which would litter a folder that is not ours
        with folder.locked():
            folder.check_empty()
            replace_file(folder.config_file, tomli_w.dumps(config.tables()).encode())
        return folder

    def locked(self) -> AbstractContextManager[object]:
        """Keep a second process from resuming a run that is still going."""
        return lock(self.path / _LOCK, f"the run in {self.path} is still going")

    def restore(self, origin: Origin) -> tuple[Checkpoint | None, list[dict[str, Any]]]:
        """Return the last checkpoint, if any round finished, and the lines up to it.

        Nothing is changed until the folder has proved to be whole, and of this origin.
        """
        with resuming():
            saved = self._read_checkpoint()
            if "origin" in saved:
                origin.check_same_as(Origin(**saved["origin"]))
            lines, log = self._log_up_to(saved.get("round", 0))
            digest = sha256(log)
            if "log" in saved and saved["log"] != digest.hexdigest():
                raise HedgerowError(f"{self.rounds_file} was changed or damaged")
        self._origin, self._log_digest = origin, digest
        self.rounds_file.touch()
        os.truncate(self.rounds_file, len(log))
        if not saved:
            return None, lines
        secret = bytes.fromhex(saved["secret"])
        model = {name: np.asarray(array) for name, array in saved["model"].items()}
        return Checkpoint(saved["round"], model, secret, saved["state"]), lines

    def record_round(self, line: Mapping[str, Any], checkpoint: Checkpoint) -> None:
        assert self._origin, "restore comes first"
        # The line goes first: `restore` cuts a line without a checkpoint, but cannot invent one.
        text = f"{json.dumps(line, allow_nan=False)}\n".encode()
        append_to_file(self.rounds_file, text)
        self._log_digest.update(text)
        saved = {
            "round": checkpoint.round,
            "model": dict(checkpoint.model),
            "secret": checkpoint.secret.hex(),
            "state": checkpoint.state,
            "origin": vars(self._origin),
            "log": self._log_digest.hexdigest(),
        }
        save_state(self.checkpoint_file, saved)

    def write_graph(self, edges: Arrays) -> None:
        replace_file(self.graph_file, safetensors.numpy.save(dict(edges)))

    def write_model(self, task: Task, model: Arrays) -> None:
        replace_file(self.model_file, model_bytes(task.classifier, task.schema, model))

    def write_summary(self, status: str, summary: Mapping[str, Any]) -> None:
        record = {"format": SUMMARY_FORMAT, "status": status, **summary}
        text = json.dumps(record, indent=2, allow_nan=False)
        replace_file(self.summary_file, f"{text}\n".encode())

    def check_empty(self) -> None:
        """Raise unless a new run could take this folder."""
        left_by_a_kill = {self.path / _LOCK, draft_of(self.config_file)}
        if self.path.is_dir() and set(self.path.iterdir()) - left_by_a_kill:
            advice = ", or resume its run" if self.exists() else ""
            raise HedgerowError(f"{self.path} is not empty: choose another folder{advice}")

    def _read_checkpoint(self) -> dict[str, Any]:
        """Format 1 lacks `origin` and `log`, and holds its model as tensors."""
        if self.checkpoint_file.exists():
            saved = load_state(self.checkpoint_file)
            if not saved.keys() >= {"round", "model", "secret", "state"}:
                raise HedgerowError(f"{self.checkpoint_file} is not a run's checkpoint")
            return saved
        if (self.summary() or {}).get("rounds"):
            raise HedgerowError(
                f"the checkpoint is gone from {self.path}, and starting again would lose its model"
            )
        return {}

    def _log_up_to(self, finished: int) -> tuple[list[dict[str, Any]], bytes]:
        """Return the lines that the checkpoint covers, and their text. One more may follow."""
        lines: list[dict[str, Any]] = []
        unread, reached = self.lines(), 0
        while reached != finished and (line := next(unread, None)):
            lines.append(line)
            reached = line["round"]
        texts = list(self._texts())
        if reached != finished or len(texts) > len(lines) + 1:
            raise HedgerowError(
                f"{self.rounds_file} does not end at the checkpoint, round {finished}"
            )
        return lines, b"".join(texts[: len(lines)])


@contextmanager
def resuming() -> Iterator[None]:
    try:
        yield
    except HedgerowError as error:
        raise HedgerowError(f"cannot resume: {error}") from error
