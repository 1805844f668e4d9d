"""Wasserstein distributionally robust training (Zhang, Xu and Tian, section III-B)."""

from collections.abc import Callable

from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from hedgerow.errors import HedgerowError
from hedgerow.late import Tensor, torch
from hedgerow.settings import Settings


class DroSettings(Settings):
    penalty: PositiveFloat = Field(3.0, alias="lambda")
    steps: NonNegativeInt = 5
    lr: PositiveFloat = 0.05

    @model_validator(mode="after")
    def _converges(self) -> "DroSettings":
        if self.lr * self.penalty >= 2:
            raise HedgerowError("the ascent diverges unless dro.lr times dro.lambda is below 2")
        return self

    def worst_inputs(self, losses: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """Climb loss(z) - lambda / 2 * |z - x|^2 from each input x."""
        moved = inputs
        for _ in range(self.steps):
            moved = moved.detach().requires_grad_()
            (slope,) = torch.autograd.grad(losses(moved).sum(), moved)
            moved = moved.detach().lerp(inputs, self.lr * self.penalty).add_(slope, alpha=self.lr)
        return moved
