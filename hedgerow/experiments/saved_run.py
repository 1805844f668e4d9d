"""Reads a run's folder. It imports nothing heavy, and writes nothing."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hedgerow.errors import HedgerowError
from hedgerow.experiments.dotted import Keys, read_file
from hedgerow.settings import absolute

if TYPE_CHECKING:
    from hedgerow.layout import Arrays

SUMMARY_FORMAT = 1


class SavedRun:
    """The run may be finished, going or killed."""

    def __init__(self, path: str | Path) -> None:
        self.path = absolute(path)
        self.config_file = self.path / "config.toml"
        self.rounds_file = self.path / "rounds.jsonl"
        self.summary_file = self.path / "summary.json"
        self.model_file = self.path / "model.safetensors"
        self.graph_file = self.path / "graph.safetensors"
        self.checkpoint_file = self.path / "checkpoint.pt"

    def exists(self) -> bool:
        return self.config_file.is_file()

    def keys(self) -> Keys:
        """Every setting, under its dotted key and unchecked."""
        return read_file(self.config_file)

    def summary(self) -> dict[str, Any] | None:
        """None until the run has begun. While it says `running`, the lines are ahead of it."""
        if not self.summary_file.exists():
            return None
        summary = _parsed(self.summary_file.read_bytes(), str(self.summary_file), "status")
        if summary.get("format") != SUMMARY_FORMAT:
            raise HedgerowError(
                f"{self.summary_file} has format {summary.get('format')!r}, "
                f"and this release reads {SUMMARY_FORMAT}"
            )
        return summary

    def lines(self) -> Iterator[dict[str, Any]]:
        """Yield each line of the log, except a last one that is not whole."""
        for number, text in enumerate(self._texts(), start=1):
            if text.endswith(b"\n"):
                yield _parsed(text, f"line {number} of {self.rounds_file}", "round")

    def graph(self) -> "Arrays | None":
        """A gossip run's `senders`, `receivers` and `weights`, if its folder holds them."""
        import safetensors.numpy

        if not self.graph_file.exists():
            return None
        try:
            return safetensors.numpy.load(self.graph_file.read_bytes())
        except safetensors.SafetensorError as error:
            raise HedgerowError(f"{self.graph_file} is damaged") from error

    def _texts(self) -> Iterator[bytes]:
        if self.rounds_file.exists():
            with self.rounds_file.open("rb") as stream:
                yield from stream


def _parsed(text: bytes, place: str, required: str) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(text)
        record[required]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise HedgerowError(f"{place} is damaged") from error
    return record
