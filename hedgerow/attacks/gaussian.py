from types import MappingProxyType

from pydantic import PositiveFloat

from hedgerow.attacks.base import Attack, EdgeView, View
from hedgerow.late import Tensor, torch


class Gaussian(Attack):
    """Fresh Gaussian noise, as the update or, in gossip, as the model on each edge."""

    name = "gaussian"
    gossip_defaults = MappingProxyType({"std": 30.0})
    std: PositiveFloat = 1.0

    def __call__(self, view: View) -> Tensor:
        return view.draw(torch.randn).mul_(self.std)

    def per_receiver(self, view: EdgeView) -> Tensor:
        return self.std * view.noise()
