from types import MappingProxyType

from pydantic import PositiveFloat

from hedgerow.attacks.base import Attack, EdgeView, View
from hedgerow.late import Tensor


class SignFlip(Attack):
    """Minus `factor` times its own update or, in gossip, the neighbourhood's mean model."""

    name = "sign-flip"
    trains = True
    gossip_defaults = MappingProxyType({"factor": 10.0})
    factor: PositiveFloat = 4.0

    def __call__(self, view: View) -> Tensor:
        return -self.factor * view.own

    def per_receiver(self, view: EdgeView) -> Tensor:
        return -self.factor * view.mean
