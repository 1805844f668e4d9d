from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import normalize

from hedgerow.attacks.base import Attack, EdgeView
from hedgerow.attacks.pulls import fixed_direction, sideways, usual_distance


class Creep(Attack):
    """A steady pull in one direction, `factor` times as long as an honest neighbour's."""

    name = "creep"
    factor: PositiveFloat = 0.5
    sideways: bool = False
    """Whether to pull only at right angles to the model, which leaves its norm alone."""

    def per_receiver(self, view: EdgeView) -> Tensor:
        goal = fixed_direction(view)
        if self.sideways:
            goal = sideways(goal, view.own)
        return view.mean + self.factor * usual_distance(view) * normalize(goal, dim=1)
