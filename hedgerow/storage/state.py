"""Saves nested state in a private file: torch's archive, followed by its SHA-256."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, cast
from zipfile import ZipFile

import numpy as np

from hedgerow.errors import HedgerowError
from hedgerow.late import torch
from hedgerow.storage.files import replacing

FORMAT = 2
_SEAL_BYTES = sha256().digest_size

_NATIVE = {type(None), bool, int, float, str}
# What torch's safe loader refuses is stored as {_KIND: its name, "value": something it accepts}.
_KIND = "\0kind"
_REVIVERS: Mapping[str, Callable[[Any], Any]] = {
    "array": lambda tensor: tensor.numpy(),
    "scalar": lambda tensor: tensor.numpy()[()],
    "bytes": bytes.fromhex,
    "set": set,
}


def save_state(path: Path, state: Mapping[str, Any]) -> None:
    """Replace `path` atomically and durably.

    The state may nest dicts, lists, tuples and sets of None, numbers, text, bytes, tensors and
    NumPy arrays. Anything else is refused now, rather than when it is needed.
    """
    saved = {"format": FORMAT, "content": _packed(dict(state))}
    with replacing(path, private=True) as stream:
        sealer = _Sealer(stream)
        try:
            torch.save(saved, cast(BinaryIO, sealer))
        except RuntimeError as error:  # torch fails to close an archive that Ctrl-C cut short
            if isinstance(error.__context__, KeyboardInterrupt):
                raise error.__context__ from None
            raise
        sealer.seal()


class _Sealer:
    """Hashes an archive on its way to the disk, so that it is never whole in memory."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._digest, self.flush = stream, sha256(), lambda: None
        self._error: OSError | None = None

    def write(self, data: bytes) -> None:
        self._digest.update(data)
        try:
            self._stream.write(data)
        except OSError as error:  # torch would hide it behind an error of its own
            self._error = error

    def seal(self) -> None:
        if self._error:
            raise self._error
        self._stream.write(self._digest.digest())


def load_state(path: Path, device: torch.device | str = "cpu") -> dict[str, Any]:
    """Return what was saved, with its tensors on `device`. No code in the file is run."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise HedgerowError(f"cannot read {path}: {error.strerror}") from error
    is_sealed = sha256(memoryview(data)[:-_SEAL_BYTES]).digest() == data[-_SEAL_BYTES:]
    try:
        # Format 1 has no seal, only the archive's own checksums, which torch does not read.
        if not is_sealed and ZipFile(BytesIO(data)).testzip():
            raise ValueError("a checksum is wrong")
        saved: dict[str, Any] = torch.load(BytesIO(data), map_location="cpu", weights_only=True)
        version = saved["format"]
        if not is_sealed and version != 1:
            raise ValueError("the seal is wrong")
    except Exception as error:  # zipfile and torch raise many kinds
        raise HedgerowError(f"{path} is damaged") from error
    if version not in (1, FORMAT):
        raise HedgerowError(f"{path} has format {version}, and this release reads 1 and {FORMAT}")
    return saved if version == 1 else dict(_unpacked(saved["content"], device))


def _packed(value: Any) -> Any:
    kind = type(value)
    if kind in _NATIVE:
        return value
    if kind is torch.Tensor:  # of a view, torch would save all that it is a view of
        return value.clone() if value.untyped_storage().nbytes() > value.nbytes else value
    if kind is dict:
        return {_key(key): _packed(item) for key, item in value.items()}
    if kind in (list, tuple):
        return kind(map(_packed, value))
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        name = "scalar" if isinstance(value, np.generic) else "array"
        return {_KIND: name, "value": torch.from_numpy(np.require(value, requirements=["C", "W"]))}
    if kind is bytes:
        return {_KIND: "bytes", "value": value.hex()}
    if kind is set:
        return {_KIND: "set", "value": list(map(_packed, value))}
    raise TypeError(f"a value of type {kind.__name__} cannot be saved")


def _key(key: Any) -> Any:
    if type(key) is tuple:
        return tuple(map(_key, key))
    if type(key) not in _NATIVE:
        raise TypeError(f"a key of type {type(key).__name__} cannot be saved")
    return key


def _unpacked(value: Any, device: torch.device | str) -> Any:
    if isinstance(value, dict):
        if _KIND in value:
            return _REVIVERS[value[_KIND]](_unpacked(value["value"], "cpu"))
        return {key: _unpacked(item, device) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_unpacked(item, device) for item in value)
    return value.to(device) if isinstance(value, torch.Tensor) else value
