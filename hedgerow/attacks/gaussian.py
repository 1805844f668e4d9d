import torch
from pydantic import PositiveFloat
from torch import Tensor

from hedgerow.attacks.base import Attack, View


class Gaussian(Attack):
    """An update of fresh Gaussian noise."""

    name = "gaussian"
    std: PositiveFloat = 1.0

    def __call__(self, view: View) -> Tensor:
        return self.std * view.draw(torch.randn)
