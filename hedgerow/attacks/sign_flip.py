from pydantic import PositiveFloat
from torch import Tensor

from hedgerow.attacks.base import Attack, View


class SignFlip(Attack):
    """Trains, then sends minus `factor` times its update."""

    name = "sign-flip"
    trains = True
    factor: PositiveFloat = 4.0

    def __call__(self, view: View) -> Tensor:
        return -self.factor * view.own
