"""SGD, momentum and Adam as torch.optim defines them, for one model or a stack of them."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from hedgerow.late import Tensor, torch
from hedgerow.settings import Settings, validated

_SGD_RATE, _ADAM_RATE = 0.2, 0.001
_LARGE_INPUTS = ("images", "huggingface", "cifar10", "tiny-imagenet")
_MOMENTUM, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


def _default_momentum(earlier: dict[str, Any]) -> float:
    return 0.0 if earlier.get("optimizer") == "sgd" else _MOMENTUM


def default_rate(earlier: dict[str, Any]) -> float:
    """Momentum lengthens every step, so the rate shrinks to match."""
    if earlier.get("optimizer") == "adam":
        return _ADAM_RATE
    return float(f"{_SGD_RATE * (1 - earlier.get('momentum', 0)):.6g}")


class OptimizerSettings(Settings):
    optimizer: Literal["sgd", "momentum", "adam"] = "sgd"
    momentum: float = Field(default_factory=_default_momentum, ge=0, lt=1)
    """Adam's first beta."""
    weight_decay: float = Field(0.0, ge=0, le=1e6)

    def moments(self, parameters: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the optimizer's first state, with a row for each model of the stacks."""
        moments = {}
        for name, stack in parameters.items():
            if self.momentum or self.optimizer == "adam":
                moments[f"mean:{name}"] = stack.new_zeros(stack.shape)
            if self.optimizer == "adam":
                moments[f"square:{name}"] = stack.new_zeros(stack.shape)
                one_each = (len(stack),) + (1,) * (stack.dim() - 1)
                moments[f"steps:{name}"] = stack.new_zeros(one_each, dtype=torch.float64)
        return moments

    def update(
        self,
        weights: Mapping[str, Tensor],
        slopes: Mapping[str, Tensor],
        moments: Mapping[str, Tensor],
        rate: float,
    ) -> None:
        """Move the parameters that have a slope, and their moments, in place."""
        if self.optimizer == "adam" or self.momentum:
            for name, slope in slopes.items():
                self._update_with_moments(name, weights[name], slope, moments, rate)
        elif moved := [weights[name] for name in slopes]:
            # One call for all, as in torch.optim: a GPU launches one kernel, and threads trade
            # Python's lock once.
            if self.weight_decay:
                torch._foreach_mul_(moved, 1 - rate * self.weight_decay)
            torch._foreach_sub_(moved, list(slopes.values()), alpha=rate)

    def _update_with_moments(
        self, name: str, weights: Tensor, slope: Tensor, moments: Mapping[str, Tensor], rate: float
    ) -> None:
        # Sparse embeddings give sparse gradients, and half precision would lose their squares.
        mean = moments[f"mean:{name}"]
        slope = slope.to_dense().to(mean.dtype)
        if self.weight_decay:
            slope = slope.add(weights, alpha=self.weight_decay)
        if self.optimizer != "adam":
            weights.sub_(mean.mul_(self.momentum).add_(slope), alpha=rate)
            return
        steps = moments[f"steps:{name}"].add_(1)
        mean.lerp_(slope, 1 - self.momentum)
        square = moments[f"square:{name}"].mul_(_BETA2).addcmul_(slope, slope, value=1 - _BETA2)
        spread = square.sqrt().div_((1 - _BETA2**steps).sqrt().to(mean)).add_(_EPSILON)
        weights.addcdiv_(mean, spread.mul_((1 - self.momentum**steps).to(mean)), value=-rate)


def defaults_for(data: str | None, train: Mapping[str, Any]) -> dict[str, float]:
    """SGD's usual rate diverges on the thousands of pixels in a colour image."""
    if data not in _LARGE_INPUTS or train.get("optimizer") == "adam":
        return {}
    chosen = {key: train[key] for key in ("optimizer", "momentum") if key in train}
    usual = default_rate(vars(validated(OptimizerSettings, chosen, "train", "train.")))
    return {"lr": float(f"{usual / 10:.6g}")}
