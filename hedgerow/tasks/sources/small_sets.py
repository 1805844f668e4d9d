"""`digits`, `mnist`, `fashion-mnist` and `spambase`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hedgerow.errors import HedgerowError
from hedgerow.seeds import numpy_generator
from hedgerow.tasks.partitions import Indices
from hedgerow.tasks.schema import MAX_SIDE, Counts, Form, Images, MisfitError
from hedgerow.tasks.sources import idx
from hedgerow.tasks.sources.base import Features, Pool, Source, SourceSettings
from hedgerow.tasks.sources.files import download, download_file
from hedgerow.tasks.sources.pictures import PixelArrays
from hedgerow.text_tables import read_numbers

_DIGITS = tuple("0123456789")
_CLOTHES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
_MAIL = ("not spam", "spam")
_SPAMBASE_URL = "https://archive.ics.uci.edu/ml/machine-learning-databases/spambase/spambase.data"
_SPAMBASE_MD5 = "e7368d48fa690b0331a09b430d55fb6a"


@dataclass(frozen=True)
class CountRows:
    counts: NDArray[np.float64]

    def describe(self, rows: Indices, least: int) -> Form:
        return Counts(width=self.counts.shape[1])

    def encode(self, form: Form, rows: Indices) -> Features:
        if form != self.describe(rows, 1):
            raise MisfitError(f"the schema's inputs are not {self.counts.shape[1]} counts")
        return np.log1p(self.counts[rows]).astype(np.float32)


def read_digits(settings: SourceSettings) -> Source:
    # The file behind `load_digits`, since importing scikit-learn takes over a second.
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = np.loadtxt(str(file), delimiter=",")
    images, labels = table[:, :-1].reshape(-1, 1, 8, 8), table[:, -1]
    form = Images(channels=1, height=8, width=8, brightest=16, mean=4.884, std=6.017)
    pool = Pool.of(PixelArrays(images, form), _named(labels, _DIGITS))
    # One split for every seed, so that all runs are scored on the same images.
    test, train = np.split(numpy_generator("digits").permutation(len(pool)), [360])
    return Source(pool[train], pool[test], _DIGITS)


def read_mnist(settings: SourceSettings) -> Source:
    return _read_idx(settings, "MNIST", _DIGITS, mean=33.32, std=78.57)


def read_fashion_mnist(settings: SourceSettings) -> Source:
    return _read_idx(settings, "FashionMNIST", _CLOTHES, mean=72.94, std=90.02)


def read_spambase(settings: SourceSettings) -> Source:
    source = Path(settings.path or download_file("Spambase", _SPAMBASE_URL, _SPAMBASE_MD5))
    file = source / "spambase.data" if source.is_dir() else source
    lines, table = read_counts(file, [58], "57 features and a label")
    for row in np.flatnonzero(~np.isin(table[:, -1], (0, 1)))[:1]:
        raise HedgerowError(f"{file}, line {lines[row]}: the label is not 0 or 1")
    if len(table) < 3:
        raise HedgerowError(f"{file} has too few rows to split into training and test sets")
    pool = Pool.of(CountRows(table[:, :-1]), _named(table[:, -1], _MAIL))
    train, test = np.split(numpy_generator("spambase").permutation(len(pool)), [len(pool) * 2 // 3])
    return Source(pool[train], pool[test], _MAIL)


def read_counts(
    file: Path, widths: Sequence[int], meaning: str
) -> tuple[list[int], NDArray[np.float64]]:
    lines, table = read_numbers(file, widths, meaning)
    for row in np.flatnonzero(table.min(axis=1) < 0)[:1]:
        raise HedgerowError(f"{file}, line {lines[row]}: a number is negative")
    return lines, table


def _read_idx(
    settings: SourceSettings, title: str, classes: Sequence[str], mean: float, std: float
) -> Source:
    root = Path(settings.path or download(title, partial(_fetch_idx, title)))
    if not root.is_dir():
        raise HedgerowError(f"data.path {root} is not a folder")
    folder = next(filter(Path.is_dir, (root / title / "raw", root / "raw")), root)
    splits = [idx.read_split(folder, split) for split in ("train", "t10k")]
    if len(sizes := {images.shape[1:] for images, _ in splits}) > 1:
        raise HedgerowError(f"the training and test images in {folder} differ in size")
    height, width = sizes.pop()
    if max(height, width) > MAX_SIDE:
        raise HedgerowError(f"the images in {folder} pass the limit of {MAX_SIDE} pixels a side")
    if (highest := max(int(labels.max()) for _, labels in splits)) >= len(classes):
        raise HedgerowError(f"a label file in {folder} holds class {highest}: expected 0 to 9")
    form = Images(channels=1, height=height, width=width, mean=mean, std=std)
    train, test = (
        Pool.of(PixelArrays(images[:, None], form), _named(labels, classes))
        for images, labels in splits
    )
    return Source(train, test, classes)


def _fetch_idx(title: str, cache: Path) -> None:
    import torchvision

    getattr(torchvision.datasets, title)(cache, download=True)


def _named(labels: NDArray[Any], classes: Sequence[str]) -> list[str]:
    return [classes[label] for label in labels.astype(int).tolist()]
