"""`cifar10`: the authors' Python or binary batches, Parquet files, or a folder for each class."""

import pickletools
import re
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hedgerow.errors import HedgerowError
from hedgerow.tasks.schema import Images
from hedgerow.tasks.sources.base import Pool, Source, SourceSettings
from hedgerow.tasks.sources.files import check_size, download_file, list_files
from hedgerow.tasks.sources.image_sets import read_copy
from hedgerow.tasks.sources.pictures import PixelArrays

CLASSES = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)
FORM = Images(channels=3, height=32, width=32, mean=120.7, std=64.15)
_PIXELS = 3 * 32 * 32
_BATCH = re.compile(r"(data_batch_[1-5]|test_batch)(\.bin)?")

Batch = tuple[NDArray[np.uint8], NDArray[np.int64]]


def read(settings: SourceSettings) -> Source:
    path = Path(settings.path) if settings.path else _download()
    batches = {name: _parse(data, f"{name} in {path}") for name, data in _batch_files(path)}
    if not batches:
        source = read_copy(settings, list_files(path), FORM)
        test = source.test and _by_name(source.test)
        return Source(_by_name(source.train), test, CLASSES)
    test_batch = batches.pop("test_batch", None)
    if not batches or test_batch is None:
        raise HedgerowError(f"{path} needs both data_batch files and a test_batch")
    return Source(_pool([batches[name] for name in sorted(batches)]), _pool([test_batch]), CLASSES)


def _download() -> Path:
    from torchvision.datasets import CIFAR10

    return download_file("CIFAR-10", CIFAR10.url, CIFAR10.tgz_md5)


def _batch_files(path: Path) -> Iterator[tuple[str, bytes]]:
    files = list_files(path)
    unpacked = [(match[1], file) for file in files if (match := _BATCH.fullmatch(file.parts[-1]))]
    yield from ((name, file.read()) for name, file in dict(unpacked).items())
    archives = [
        file.name
        for file in files
        if re.search(r"\.(tar|tar\.gz|tgz)$", file.name)
        and (file.name == str(path) or file.parts[-1].startswith("cifar-10-"))
    ]
    if unpacked or not archives:
        return
    try:
        with tarfile.open(archives[0]) as archive:
            for member in archive:
                match = _BATCH.fullmatch(member.name.rpartition("/")[2])
                if match and member.isfile() and (stream := archive.extractfile(member)):
                    check_size(member.size)
                    yield match[1], stream.read()
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise HedgerowError(f"cannot read {archives[0]}: {error}") from error


def _parse(data: bytes, where: str) -> Batch:
    try:
        if data[0] < len(CLASSES):
            records = np.frombuffer(data, np.uint8).reshape(-1, 1 + _PIXELS)
            pixels, labels = records[:, 1:], records[:, 0].astype(np.int64)
        else:
            pixels, labels = _scan_pickle(data)
        if not (len(labels) and labels.min() >= 0 and labels.max() < len(CLASSES)):
            raise ValueError("its labels are not 0 to 9")
    except (ValueError, OverflowError) as error:
        raise HedgerowError(f"{where} is not a CIFAR-10 batch: {error}") from error
    return pixels, labels


def _scan_pickle(data: bytes) -> Batch:
    """Pick out the labels and pixels without unpickling, so that nothing in the file can run."""
    labels: list[int] = []
    pixels, in_labels, by_column, flag = b"", False, False, False
    # NumPy marks Fortran order by a flag before the bytes or, in protocol 5, an "F" after them.
    for opcode, value, _ in pickletools.genops(data):
        if isinstance(value, str | bytes | bytearray):
            text = value.encode("latin-1") if isinstance(value, str) else bytes(value)
            in_labels = text == b"labels" or (in_labels and text == b"latin1")
            if len(text) > len(pixels):
                pixels, by_column = text, flag
            by_column |= text == b"F"
        elif in_labels and opcode.name.startswith("BININT"):
            labels.append(int(value or 0))
        elif opcode.name in ("NEWTRUE", "NEWFALSE"):
            flag = opcode.name == "NEWTRUE"
    if len(pixels) != len(labels) * _PIXELS:
        raise ValueError(f"it does not hold {_PIXELS} bytes for each of its {len(labels)} labels")
    rows = np.frombuffer(pixels, np.uint8).reshape(-1, _PIXELS, order="F" if by_column else "C")
    return rows, np.array(labels, np.int64)


def _pool(batches: list[Batch]) -> Pool:
    pixels, labels = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
    return Pool.of(
        PixelArrays(pixels.reshape(-1, *FORM.shape), FORM), np.take(CLASSES, labels).tolist()
    )


def _by_name(pool: Pool) -> Pool:
    """Copies number their classes, or name them."""
    names = {str(number): name for number, name in enumerate(CLASSES)}
    return replace(pool, labels=np.array([names.get(n, n) for n in pool.labels], object))
