"""A run's folder: what it holds, and how a broken run is taken up again."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from time import strftime
from typing import IO, Any

import numpy as np
import safetensors.numpy
import tomli_w
import torch
from filelock import FileLock, Timeout

from hedgerow.errors import HedgerowError
from hedgerow.experiments.config import Config
from hedgerow.layout import Arrays
from hedgerow.settings import absolute

FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    round: int
    model: Arrays
    secret: bytes
    state: Mapping[Any, Any]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = absolute(path)
        self.config_file = self.path / "config.toml"
        self._rounds_file = self.path / "rounds.jsonl"
        self._checkpoint_file = self.path / "checkpoint.pt"

    @classmethod
    def create(cls, path: Path | None, config: Config) -> "RunFolder":
        """Claim a new or empty folder; with no path, a new one under `runs`."""
        if path is None:
            Path("runs").mkdir(exist_ok=True)
            path = Path(mkdtemp(prefix=strftime("%Y%m%d-%H%M%S-"), dir="runs"))
        folder = cls(path)
        folder.path.mkdir(parents=True, exist_ok=True)
        if any(folder.path.iterdir()):
            raise HedgerowError(
                f"{folder.path} is not empty: choose another folder, or resume its run"
            )
        with folder.config_file.open("xb") as stream:
            tomli_w.dump(config.tables(), stream)
        return folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second process from resuming a run that is still going."""
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout as error:
            raise HedgerowError(f"the run in {self.path} is still going") from error
        try:
            yield
        finally:
            lock.release()

    def record_round(self, line: Mapping[str, Any], checkpoint: Checkpoint) -> None:
        # The line goes first: `restore` cuts a line without a checkpoint, but cannot invent one.
        with self._rounds_file.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(line, allow_nan=False) + "\n")
        saved = {
            "format": FORMAT,
            "round": checkpoint.round,
            "model": {name: torch.from_numpy(np.array(a)) for name, a in checkpoint.model.items()},
            "secret": checkpoint.secret.hex(),
            "state": checkpoint.state,
        }
        with _replacing(self._checkpoint_file) as binary:
            torch.save(saved, binary)

    def restore(self) -> tuple[Checkpoint | None, list[dict[str, Any]]]:
        """Return the last checkpoint, if any round finished, and the lines up to it."""
        try:
            checkpoint = self._read_checkpoint() if self._checkpoint_file.exists() else None
            finished = checkpoint.round if checkpoint else 0
            summary = self.path / "summary.json"
            if not checkpoint and summary.exists() and json.loads(summary.read_bytes())["rounds"]:
                raise ValueError("its checkpoint is gone, and starting again would lose its model")
            self._rounds_file.touch()
            texts = self._rounds_file.read_bytes().splitlines(keepends=True)
            lines: list[dict[str, Any]] = []
            while (lines[-1]["round"] if lines else 0) < finished and len(lines) < len(texts):
                lines.append(json.loads(texts[len(lines)]))
            if (lines[-1]["round"] if lines else 0) != finished or len(texts) > len(lines) + 1:
                raise ValueError(f"its log does not end at its checkpoint, round {finished}")
        except Exception as error:  # torch.load raises many kinds on a damaged file
            cause = str(error).partition("\n")[0]
            raise HedgerowError(f"cannot resume the run in {self.path}: {cause}") from error
        os.truncate(self._rounds_file, sum(map(len, texts[: len(lines)])))
        return checkpoint, lines

    def write_model(self, model: Arrays) -> None:
        with _replacing(self.path / "model.safetensors") as stream:
            stream.write(safetensors.numpy.save(dict(model)))

    def write_summary(self, status: str, summary: Mapping[str, Any]) -> None:
        text = json.dumps(
            {"format": FORMAT, "status": status, **summary}, indent=2, allow_nan=False
        )
        with _replacing(self.path / "summary.json") as stream:
            stream.write(f"{text}\n".encode())

    def _read_checkpoint(self) -> Checkpoint:
        saved = torch.load(self._checkpoint_file, map_location="cpu", weights_only=True)
        if saved["format"] != FORMAT:
            raise ValueError(f"its format is {saved['format']}, and this release reads {FORMAT}")
        model = {name: tensor.numpy() for name, tensor in saved["model"].items()}
        return Checkpoint(saved["round"], model, bytes.fromhex(saved["secret"]), saved["state"])


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write beside `path` and then rename, so that a crash never leaves half a file."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as stream:
        yield stream
    partial.replace(path)
