from statistics import NormalDist

from hedgerow.attacks.base import Attack, EdgeView, View
from hedgerow.defenses.peer import neighbours
from hedgerow.late import Tensor, torch

_MAJORITY_Z = 1.5


class Lie(Attack):
    """A Little Is Enough: z standard deviations off the honest mean (Baruch et al., 2019)."""

    name = "lie"
    omniscient = True
    z: float | None = None

    def __call__(self, view: View) -> Tensor:
        z = hiding_z(view.clients, view.attackers) if self.z is None else self.z
        return view.mean - z * view.std

    def per_receiver(self, view: EdgeView) -> Tensor:
        others = neighbours(view.honest)
        count, attackers = others.sum(dim=1, keepdim=True), view.hostile.sum(dim=1, keepdim=True)
        mean = view.honest.average(others)
        squares = view.honest.gather().sub_(mean[:, None]).square_()
        std = (others[:, None].to(squares).bmm(squares)[:, 0] / (count - 1).clamp(min=1)).sqrt_()
        degree = count + attackers
        supporters = (degree + 1) // 2 - attackers
        hiding = torch.special.ndtri((1 - supporters / degree).clamp(min=0.5))
        z = hiding.where(supporters > 0, _MAJORITY_Z) if self.z is None else self.z
        return mean + z * std


def hiding_z(clients: int, attackers: int) -> float:
    """The largest z that leaves enough honest clients farther out to make a majority."""
    supporters = clients // 2 + 1 - attackers
    if supporters <= 0:
        return _MAJORITY_Z  # a majority needs no supporters, and the formula gives infinity
    return NormalDist().inv_cdf(max(0.5, 1 - supporters / (clients - attackers)))
