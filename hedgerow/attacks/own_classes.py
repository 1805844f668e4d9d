from pydantic import PositiveFloat

from hedgerow.attacks.base import Attack, EdgeView
from hedgerow.late import Tensor


class OwnClasses(Attack):
    """The neighbourhood's mean, biased to the receiver's own classes, so it scores well there."""

    name = "own-classes"
    bias: PositiveFloat = 30.0

    def per_receiver(self, view: EdgeView) -> Tensor:
        return view.mean + self.bias * view.own_class_biases()
