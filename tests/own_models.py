"""Modules as users write them, for 8 x 8 digits."""

from functools import cache

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def normalised(shape, classes):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, classes)
    )


def dropping(num_classes):
    return nn.Sequential(*normalised((), 24), nn.Dropout(0.3), nn.Linear(24, num_classes))


class Recurrent(nn.Module):
    def __init__(self, input_shape, num_classes, hidden=12):
        super().__init__()
        self.lstm = nn.LSTM(input_shape[-1], hidden, batch_first=True)
        self.head = nn.Linear(hidden, num_classes)

    def forward(self, images):
        return self.head(self.lstm(images[:, 0])[0][:, -1])


class Odd(nn.Module):
    """Frozen, tied, unused, lazy and 0-d parameters, and every kind of buffer."""

    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(64, 16).requires_grad_(False)
        self.first, self.second = nn.Linear(16, 16), nn.Linear(16, 16)
        self.second.weight = self.first.weight
        self.unused = nn.Parameter(torch.ones(3))
        self.heat = nn.Parameter(torch.tensor(1.0))
        self.head = nn.LazyLinear(10)
        self.register_buffer("offset", torch.randn(16), persistent=False)
        self.register_buffer("level", torch.tensor(0.0))
        self.register_buffer("kept", torch.arange(16) > 0)
        self.register_buffer("mask", torch.tensor([0.0, -torch.inf]))

    def forward(self, images):
        hidden = self.frozen(images.mul_(0.5).view(len(images), -1)) + self.offset
        if self.training:
            self.level = 0.9 * self.level + 0.1 * hidden.detach().mean()
        hidden = self.first(hidden - self.level).relu() * self.kept
        return self.heat * self.head(self.second(hidden))


def reusing():
    squash = nn.Tanh()
    return nn.Sequential(
        nn.Flatten(), nn.Linear(64, 16), squash, nn.Linear(16, 16), squash, nn.Linear(16, 10)
    )


def plain(size, labels):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.Tanh(), nn.Linear(16, labels))


class Bent(nn.Module):
    """Its only layers are linear, but it is not affine."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(64, 16), nn.Linear(16, 10)

    def forward(self, images):
        return self.second(self.first(images.flatten(1)).relu())


class Closing(Bent):
    """A deep copy of it would go on using the original's first layer."""

    def __init__(self):
        super().__init__()
        self.front = lambda images: self.first(images.flatten(1))

    def forward(self, images):
        return self.second(self.front(images).tanh())


@cache
def only_one():
    return Closing()


class Recomputing(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(64, 10))

    def forward(self, images):
        return checkpoint(self.inner, images, use_reentrant=False)


def too_wide():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))


def too_few():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 7))


def paired():
    return nn.Sequential(nn.Flatten(), nn.LSTM(64, 10))


def all_frozen():
    return plain((), 10).requires_grad_(False)


def unseeded():
    module = Bent()
    module.first.weight.requires_grad_(False).add_(np.random.default_rng().random())
    return module


def forgetful():
    plain((), 10)


def demanding(width, depth, heads):
    return plain((), 10)
