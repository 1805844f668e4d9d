from pydantic import PositiveFloat

from hedgerow.attacks.base import Attack, View
from hedgerow.late import Tensor


class Ipm(Attack):
    """Inner-product manipulation: minus `factor` times the honest mean (Xie et al., 2020)."""

    name = "ipm"
    omniscient = True
    factor: PositiveFloat = 2.0

    def __call__(self, view: View) -> Tensor:
        return -self.factor * view.mean
