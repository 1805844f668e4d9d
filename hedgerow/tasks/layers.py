"""Layers that torch lacks. Defining them imports torch, so import this inside a function."""

import torch
from torch import Tensor, nn


class AgainstZero(nn.Module):
    """Turns one logit into two, with zero for the first class."""

    def forward(self, logit: Tensor) -> Tensor:
        # Stored class by class, where softmax over so few classes is fastest.
        return torch.stack([torch.zeros_like(logit[:, 0]), logit[:, 0]]).T
