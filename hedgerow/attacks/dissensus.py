from pydantic import PositiveFloat

from hedgerow.attacks.base import Attack, EdgeView
from hedgerow.late import Tensor


class Dissensus(Attack):
    """Pushes a node away from its honest neighbours (He, Karimireddy and Jaggi, 2022)."""

    name = "dissensus"
    factor: PositiveFloat = 1.5

    def per_receiver(self, view: EdgeView) -> Tensor:
        return view.own - self.factor * view.balancing_pull
