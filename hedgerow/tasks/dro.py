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

    def worst_before_layer(
        self, losses: Callable[[Tensor], Tensor], inputs: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        """The same for a stack of models that open with a linear layer, given its outputs' losses.

        Every slope is a blend of that layer's rows, so the climb needs only the blend.
        """
        flat, gram = inputs.flatten(2), weight @ weight.mT
        outputs = bias[..., None].baddbmm(weight, flat.mT)
        blend = torch.zeros_like(outputs)
        for _ in range(self.steps):
            moved = outputs.baddbmm(gram, blend).requires_grad_()
            (slope,) = torch.autograd.grad(losses(moved.mT).sum(), moved)
            blend.mul_(1 - self.lr * self.penalty).add_(slope, alpha=self.lr)
        return flat.baddbmm(blend.mT, weight).view_as(inputs)
