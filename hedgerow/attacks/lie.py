from statistics import NormalDist

from torch import Tensor

from hedgerow.attacks.base import Attack, View

_MAJORITY_Z = 1.5


class Lie(Attack):
    """A Little Is Enough: the honest mean, less z standard deviations (Baruch et al., 2019)."""

    name = "lie"
    omniscient = True
    z: float | None = None

    def __call__(self, view: View) -> Tensor:
        z = hiding_z(view.clients, view.attackers) if self.z is None else self.z
        return view.mean - z * view.std


def hiding_z(clients: int, attackers: int) -> float:
    """The largest z that leaves enough honest clients farther out to make a majority."""
    supporters = clients // 2 + 1 - attackers
    if supporters <= 0:
        return _MAJORITY_Z  # a majority needs no supporters, and the formula gives infinity
    return NormalDist().inv_cdf(max(0.5, 1 - supporters / (clients - attackers)))
