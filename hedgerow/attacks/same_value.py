import torch
from torch import Tensor

from hedgerow.attacks.base import Attack, EdgeView, View


class SameValue(Attack):
    """A model whose every weight is `value`."""

    name = "same-value"
    value: float = 0.0

    def __call__(self, view: View) -> Tensor:
        return self.value - view.sent

    def per_receiver(self, view: EdgeView) -> Tensor:
        return torch.full_like(view.own, self.value)
