"""Reads the idx files that MNIST and Fashion-MNIST come in."""

import gzip
import struct
import zlib
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hedgerow.errors import HedgerowError

MAX_BYTES = 2**30
_UNSIGNED_BYTES = 0x0800


def read_split(folder: Path, split: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Return the images and labels of the split `train` or `t10k`."""
    image_file = _find(folder, f"{split}-images-idx3-ubyte")
    label_file = _find(folder, f"{split}-labels-idx1-ubyte")
    images, labels = _read(image_file, dimensions=3), _read(label_file, dimensions=1)
    if len(images) != len(labels):
        raise HedgerowError(
            f"{image_file} holds {len(images)} images, but {label_file} has {len(labels)} labels"
        )
    return images, labels


def _find(folder: Path, name: str) -> Path:
    # Some mirrors and unpackers write `train-images.idx3-ubyte`.
    files = {
        file.name.lower().replace(".idx", "-idx"): file
        for file in folder.iterdir()
        if file.is_file()
    }
    found = files.get(name) or files.get(f"{name}.gz")
    if found is None:
        raise HedgerowError(f"{folder} holds neither {name} nor {name}.gz")
    return found


def _read(file: Path, dimensions: int) -> NDArray[np.uint8]:
    opener = gzip.open if file.suffix.lower() == ".gz" else open
    try:
        with opener(file, "rb") as stream:
            magic, *shape = struct.unpack(f">{dimensions + 1}I", stream.read(4 * dimensions + 4))
            if magic != _UNSIGNED_BYTES + dimensions:
                raise ValueError(f"it is not a {dimensions}-dimensional idx file of bytes")
            size = prod(shape)
            if not 0 < size <= MAX_BYTES:
                raise ValueError(f"its header claims {size} bytes, outside 1 to {MAX_BYTES}")
            body = stream.read(size + 1)
        if len(body) != size:
            raise ValueError(f"its length is not the {size} bytes that its header claims")
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise HedgerowError(f"cannot read {file}: {error}") from error
    return np.frombuffer(body, np.uint8).reshape(shape)
