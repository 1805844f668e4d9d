from pydantic import PositiveFloat

from hedgerow.attacks.base import Attack, EdgeView, View
from hedgerow.late import Tensor


class Scale(Attack):
    """A good result times `factor`: its own update, or in gossip the neighbourhood's mean model."""

    name = "scale"
    trains = True
    factor: PositiveFloat = 10.0

    def __call__(self, view: View) -> Tensor:
        return self.factor * view.own

    def per_receiver(self, view: EdgeView) -> Tensor:
        return self.factor * view.mean
