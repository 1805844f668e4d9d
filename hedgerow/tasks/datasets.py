"""The data sets, each loaded whole into standardised tensors."""

import os
from collections.abc import Callable
from dataclasses import dataclass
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

_CLASSES = 10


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
    examples = partial(_grey_images, mean=4.884, std=6.017)
    return Dataset(
        examples(digits.images[train], digits.target[train]),
        examples(digits.images[test], digits.target[test]),
        _CLASSES,
    )


def _idx_images(path: Path | None, *, torchvision_name: str, mean: float, std: float) -> Dataset:
    root = path or _download(torchvision_name)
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
    return Dataset(train, test, _CLASSES)


def _download(torchvision_name: str) -> Path:
    import torchvision

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hedgerow"
    try:
        getattr(torchvision.datasets, torchvision_name)(cache, download=True)
    except (OSError, RuntimeError) as error:
        raise HedgerowError(
            f"cannot download {torchvision_name} into {cache}: set data.path to a folder of its "
            f"idx files ({str(error).strip().splitlines()[-1]})"
        ) from error
    return cache


DATASETS: dict[str, Callable[[Path | None], Dataset]] = {
    "digits": _digits,
    "mnist": partial(_idx_images, torchvision_name="MNIST", mean=33.32, std=78.57),
    "fashion-mnist": partial(_idx_images, torchvision_name="FashionMNIST", mean=72.94, std=90.02),
}
