from pydantic import Field

from hedgerow.attacks.base import Attack, EdgeView, View
from hedgerow.late import Tensor, torch


class SameValue(Attack):
    """A model whose every weight is `value`."""

    name = "same-value"
    value: float = Field(0.0, ge=-3e38, le=3e38)

    def __call__(self, view: View) -> Tensor:
        return self.value - view.sent

    def per_receiver(self, view: EdgeView) -> Tensor:
        return torch.full_like(view.own, self.value)
