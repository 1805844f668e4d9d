"""The paper's upper bounds on the probe's size (section VI), each solved for epsilon.

`tolerance` is the extra loss that an honest client may suffer, `residual` its loss above the
optimum after `steps` unprobed steps of size `step_size`, and `size` the number of weights.
"""

from math import inf, log, sqrt
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from hedgerow.errors import HedgerowError
from hedgerow.settings import Settings


def strongly_convex_bound(
    *,
    tolerance: float,
    residual: float,
    smoothness: float,
    mu: float,
    step_size: float,
    steps: int,
    size: int,
) -> float:
    """Eq. 25, for a loss that is `mu`-strongly convex and smooth."""
    if step_size >= 2 / (smoothness + mu):
        raise HedgerowError("Eq. 25 needs step-size < 2 / (smoothness + mu)")
    return _solve(tolerance - residual, smoothness * _contraction(mu, step_size, steps), size)


def polyak_lojasiewicz_bound(
    *,
    tolerance: float,
    residual: float,
    smoothness: float,
    mu: float,
    step_size: float,
    steps: int,
    size: int,
) -> float:
    """Eq. 36, for a smooth loss that meets the Polyak-Lojasiewicz condition with constant `mu`."""
    if step_size >= 1 / smoothness:
        raise HedgerowError("Eq. 36 needs step-size < 1 / smoothness")
    slope = sqrt(2 * mu * residual) * _contraction(mu, step_size, steps)
    return _solve(tolerance - residual, slope, size)


def sgd_deviation(
    *, step_size: float, steps: int, noise: float, step_bound: float, failure: float
) -> float:
    """The t(delta) of Eq. 37: how far batch noise strays, but with probability `failure`."""
    surprise = log(1 / failure)
    return step_size * noise * sqrt(2 * steps * surprise) + step_bound * surprise / 3


def stochastic_bound(*, tolerance: float, deviation: float, smoothness: float, size: int) -> float:
    """Eq. 37, with `tolerance` on the loss that the probe adds."""
    return _solve(tolerance - deviation, smoothness, size)


def tolerance_bound(
    *, tolerance: float, residual: float, deviation: float, smoothness: float, size: int
) -> float:
    """Eq. 42, with `tolerance` on the whole loss above the optimum."""
    return _solve(tolerance - residual - deviation, smoothness, size)


def _contraction(mu: float, step_size: float, steps: int) -> float:
    if mu * step_size >= 1:
        raise HedgerowError("the bound needs mu * step-size < 1")
    return (1 - mu * step_size) ** steps


def _solve(slack: float, slope: float, size: int) -> float:
    if slack <= 0:
        raise HedgerowError("the budget's tolerance is used up before any probe: raise it")
    epsilon = slack / (slope * sqrt(size)) if slope else inf
    if epsilon == inf:
        raise HedgerowError("these constants put no bound on epsilon: set it directly")
    return epsilon


class Budget(Settings):
    """The constants of one bound. No server can measure them, so the user states them."""

    equation: Literal[25, 36, 37, 42]
    tolerance: PositiveFloat
    smoothness: PositiveFloat
    step_size: PositiveFloat
    steps: PositiveInt
    residual: NonNegativeFloat = 0.0
    mu: NonNegativeFloat = 0.0
    noise: NonNegativeFloat = 0.0
    step_bound: NonNegativeFloat = 0.0
    failure: float = Field(0.05, gt=0, lt=1)

    def epsilon(self, size: int) -> float:
        def constants(*names: str) -> dict[str, Any]:
            return {name: getattr(self, name) for name in names}

        shared = {**constants("tolerance", "smoothness"), "size": size}
        descent = constants("step_size", "steps")
        if self.equation in (25, 36):
            bound = strongly_convex_bound if self.equation == 25 else polyak_lojasiewicz_bound
            return bound(**shared, **descent, **constants("residual", "mu"))
        deviation = sgd_deviation(**descent, **constants("noise", "step_bound", "failure"))
        if self.equation == 37:
            return stochastic_bound(**shared, deviation=deviation)
        return tolerance_bound(**shared, deviation=deviation, residual=self.residual)
