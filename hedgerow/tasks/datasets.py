"""The data sets, each loaded whole into tensors."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hedgerow.errors import HedgerowError
from hedgerow.seeds import numpy_generator
from hedgerow.tasks import idx
from hedgerow.text_tables import read_numbers

_CLASSES = 10
_SPAMBASE_URL = "https://archive.ics.uci.edu/ml/machine-learning-databases/spambase/spambase.data"
_SPAMBASE_MD5 = "e7368d48fa690b0331a09b430d55fb6a"


@dataclass(frozen=True)
class Examples:
    inputs: Tensor
    labels: Tensor

    def to(self, device: torch.device) -> "Examples":
        return Examples(self.inputs.to(device), self.labels.to(device))


@dataclass(frozen=True)
class Dataset:
    train: Examples
    test: Examples
    classes: int
    black_and_white: tuple[float, float] | None = None
    """For images: what the darkest and brightest pixels become."""

    def to(self, device: torch.device) -> "Dataset":
        return replace(self, train=self.train.to(device), test=self.test.to(device))


def _grey_images(images: NDArray[Any], labels: NDArray[Any], mean: float, std: float) -> Examples:
    inputs = torch.from_numpy(images.astype(np.float32)).sub_(mean).div_(std)
    return Examples(inputs.unsqueeze(1), torch.from_numpy(labels.astype(np.int64)))


def _digits(path: Path | None) -> Dataset:
    if path is not None:
        raise HedgerowError("data.path is set, but the digits are built in: set data.name too")
    from sklearn.datasets import load_digits

    digits = load_digits()
    # One split for every seed, so that all runs are scored on the same images.
    test, train = np.split(numpy_generator("digits").permutation(len(digits.target)), [360])
    mean, std = 4.884, 6.017
    examples = partial(_grey_images, mean=mean, std=std)
    return Dataset(
        examples(digits.images[train], digits.target[train]),
        examples(digits.images[test], digits.target[test]),
        _CLASSES,
        black_and_white=(-mean / std, (16 - mean) / std),
    )


def _idx_images(path: Path | None, *, torchvision_name: str, mean: float, std: float) -> Dataset:
    root = path or _download(torchvision_name, partial(_fetch_idx, torchvision_name))
    if not root.is_dir():
        raise HedgerowError(f"data.path {root} is not a folder")
    nested = (root / torchvision_name / "raw", root / "raw")
    folder = next(filter(Path.is_dir, nested), root)
    train, test = (
        _grey_images(*idx.read_split(folder, split), mean, std) for split in ("train", "t10k")
    )
    if train.inputs.shape[1:] != test.inputs.shape[1:]:
        raise HedgerowError(f"the training and test images in {folder} differ in size")
    if (highest := int(max(train.labels.max(), test.labels.max()))) >= _CLASSES:
        raise HedgerowError(f"a label file in {folder} holds class {highest}: expected 0 to 9")
    return Dataset(train, test, _CLASSES, black_and_white=(-mean / std, (255 - mean) / std))


def _fetch_idx(torchvision_name: str, cache: Path) -> None:
    import torchvision

    getattr(torchvision.datasets, torchvision_name)(cache, download=True)


def _spambase(path: Path | None) -> Dataset:
    source = path or _download("Spambase", _fetch_spambase)
    file = source / "spambase.data" if source.is_dir() else source
    rows = []
    for line, row in read_numbers(file, 58, "57 features and a label"):
        if min(row) < 0 or row[-1] not in (0, 1):
            raise HedgerowError(
                f"{file}, line {line}: a feature is negative, or the label not 0 or 1"
            )
        rows.append(row)
    if len(rows) < 3:
        raise HedgerowError(f"{file} has too few rows to split into training and test sets")
    table = torch.tensor(rows, dtype=torch.float64)[
        numpy_generator("spambase").permutation(len(rows))
    ]
    # The features are counts and frequencies with long tails.
    train, test = (
        Examples(part[:, :-1].log1p().float(), part[:, -1].long())
        for part in table.tensor_split([len(rows) * 2 // 3])
    )
    return Dataset(train, test, classes=2)


def _fetch_spambase(cache: Path) -> None:
    from torchvision.datasets.utils import download_url

    download_url(_SPAMBASE_URL, cache, md5=_SPAMBASE_MD5)


def _download(title: str, fetch: Callable[[Path], None]) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hedgerow"
    try:
        fetch(cache)
    except (OSError, RuntimeError) as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise HedgerowError(
            f"cannot download {title} into {cache}: set data.path to a copy of it ({cause})"
        ) from error
    return cache


DATASETS: dict[str, Callable[[Path | None], Dataset]] = {
    "digits": _digits,
    "mnist": partial(_idx_images, torchvision_name="MNIST", mean=33.32, std=78.57),
    "fashion-mnist": partial(_idx_images, torchvision_name="FashionMNIST", mean=72.94, std=90.02),
    "spambase": _spambase,
}
