"""The built-in classifiers, each made for an input shape and a number of classes."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from hedgerow.errors import HedgerowError
from hedgerow.late import nn, torch

Shape = tuple[int, ...]


def _linear(shape: Shape, classes: int) -> nn.Module:
    layer = nn.Linear(prod(shape), classes)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(nn.Flatten(), layer)


def _logistic(shape: Shape, classes: int) -> nn.Module:
    """One logit against a fixed zero, whose cross-entropy is the logistic loss."""
    from hedgerow.tasks.layers import AgainstZero

    if classes != 2:
        raise HedgerowError(f"the logistic model needs 2 classes, not {classes}: use linear")
    return nn.Sequential(*_linear(shape, 1).children(), AgainstZero())


def _mlp(shape: Shape, classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(prod(shape), 64), nn.ReLU(), nn.Linear(64, classes)
    )


def _cnn(shape: Shape, classes: int) -> nn.Module:
    """LeNet-5, padded where the image is too small for its two 5 x 5 convolutions."""
    _need_images("cnn", shape)
    channels, *sides = shape
    padding = 2 if min(sides) < 16 else 0
    lost = 4 - 2 * padding
    features = 16 * prod(((side - lost) // 2 - lost) // 2 for side in sides)
    # Pooling before the ReLU gives the same function for a quarter of the ReLU's work.
    return nn.Sequential(
        *(nn.Conv2d(channels, 6, 5, padding=padding), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5, padding=padding), nn.MaxPool2d(2), nn.ReLU()),
        nn.Flatten(),
        *(nn.Linear(features, 120), nn.ReLU()),
        *(nn.Linear(120, 84), nn.ReLU()),
        nn.Linear(84, classes),
    )


def _resnet18(shape: Shape, classes: int) -> nn.Module:
    """torchvision's ResNet-18. Its stem, which quarters each side, is gentler on small images."""
    from torchvision.models import resnet18

    _need_images("resnet18", shape)
    channels, side = shape[0], min(shape[1:])
    kernel, stride = (7, 2) if side > 64 else (3, 1)
    network = resnet18(num_classes=classes)
    network.conv1 = nn.Conv2d(channels, 64, kernel, stride, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(network.conv1.weight, mode="fan_out", nonlinearity="relu")
    if side <= 32:
        network.maxpool = nn.Identity()
    module: nn.Module = network.to(memory_format=torch.channels_last)
    return module


def _need_images(name: str, shape: Shape) -> None:
    if len(shape) != 3 or min(shape[1:]) < 4:
        raise HedgerowError(
            f"the {name} model needs images of at least 4 x 4 pixels, as (channels, height, "
            f"width), but an input has shape {shape}"
        )


MODELS: dict[str, Callable[[Shape, int], nn.Module]] = {
    "linear": _linear,
    "logistic": _logistic,
    "mlp": _mlp,
    "cnn": _cnn,
    "resnet18": _resnet18,
}
