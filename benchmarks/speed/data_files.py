"""Makes a data set of random examples in each format, with the barest code that reads it."""

import gzip
import pickle
import struct
import zipfile
from collections.abc import Callable, Iterable
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.cells import Cell

Made = tuple[Cell, Callable[[], object]]
"""The `data.*` settings, and the bare reader."""

_CLASSES = 10


def _pixels(count: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 16, (count, *shape), np.uint8) * np.uint8(17)


def _labels(count: int) -> np.ndarray:
    return (np.arange(count) % _CLASSES).astype(np.uint8)


def _encoded(count: int, side: int, kind: str) -> list[bytes]:
    """A few different images, over and over."""
    images = []
    for pixels in _pixels(_CLASSES, side, side, 3):
        Image.fromarray(pixels).save(stream := BytesIO(), kind)
        images.append(stream.getvalue())
    return [images[label] for label in _labels(count)]


def _decoded(files: Iterable[bytes]) -> np.ndarray:
    return np.array([np.asarray(Image.open(BytesIO(file))) for file in files], np.float32)


def idx(folder: Path, count: int) -> Made:
    for split, size in (("train", count - count // 7), ("t10k", count // 7)):
        for name, array in (("images", _pixels(size, 28, 28)), ("labels", _labels(size))):
            header = struct.pack(f">{array.ndim + 1}I", 0x0800 + array.ndim, *array.shape)
            file = folder / f"{split}-{name}-idx{array.ndim}-ubyte.gz"
            file.write_bytes(gzip.compress(header + array.tobytes(), compresslevel=1))

    def bare() -> object:
        files = (gzip.decompress(file.read_bytes()) for file in folder.iterdir())
        return [np.frombuffer(file, np.uint8).astype(np.float32) for file in files]

    return {"name": "mnist", "path": str(folder)}, bare


def cifar(folder: Path, count: int) -> Made:
    batch = {b"labels": _labels(count // 2).tolist(), b"data": _pixels(count // 2, 3072)}
    for name in ("data_batch_1", "test_batch"):
        (folder / name).write_bytes(pickle.dumps(batch, protocol=4))

    def bare() -> object:
        batches = (pickle.loads(file.read_bytes()) for file in folder.iterdir())
        return [batch[b"data"].astype(np.float32) for batch in batches]

    return {"name": "cifar10", "path": str(folder)}, bare


def tiny_imagenet(folder: Path, count: int) -> Made:
    file, held = folder / "tiny-imagenet-200.zip", count // 10
    with zipfile.ZipFile(file, "w") as archive:
        for row, image in enumerate(_encoded(count, 64, "JPEG")):
            place = "val" if row < held else f"train/n{row % _CLASSES}"
            archive.writestr(f"tiny-imagenet-200/{place}/images/{row}.JPEG", image)
        notes = "".join(f"{row}.JPEG\tn{row % _CLASSES}\n" for row in range(held))
        archive.writestr("tiny-imagenet-200/val/val_annotations.txt", notes)

    def bare() -> object:
        with zipfile.ZipFile(file) as archive:
            return _decoded(map(archive.read, archive.infolist()[:-1]))

    return {"name": "tiny-imagenet", "path": str(file)}, bare


def image_folders(folder: Path, count: int) -> Made:
    for row, image in enumerate(_encoded(count, 32, "PNG")):
        (folder / str(row % _CLASSES)).mkdir(exist_ok=True)
        (folder / str(row % _CLASSES) / f"{row}.png").write_bytes(image)
    settings = {"name": "images", "path": str(folder)}
    return settings, lambda: _decoded(map(Path.read_bytes, folder.glob("*/*")))


def table(suffix: str, folder: Path, count: int) -> Made:
    """Sixteen numbers, three categories, a date and the label."""
    generator, file = np.random.default_rng(0), folder / f"table.{suffix}"
    frame = pd.DataFrame(generator.normal(size=(count, 16)).round(4)).add_prefix("x")
    for name in ("city", "job", "plan", "label"):
        frame[name] = generator.choice([f"{name} {number}" for number in range(_CLASSES)], count)
    frame["seen"] = pd.to_datetime(generator.integers(10**9, 2 * 10**9, count), unit="s")
    kind = "excel" if suffix == "xlsx" else suffix
    getattr(frame, f"to_{kind}")(file, index=False)

    def bare() -> object:
        read = getattr(pd, f"read_{kind}")(file)
        read["seen"] = pd.to_datetime(read["seen"]).astype("int64")
        return pd.get_dummies(read).to_numpy(np.float32)

    return {"name": "table", "path": str(file)}, bare
