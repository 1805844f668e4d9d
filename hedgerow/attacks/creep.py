import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import normalize

from hedgerow.attacks.base import Attack, EdgeView
from hedgerow.defenses.peer import distances_from_own, lower_median, neighbours
from hedgerow.seeds import torch_generator


class Creep(Attack):
    """A steady pull in one direction, `factor` times as long as an honest neighbour's."""

    name = "creep"
    factor: PositiveFloat = 0.5
    sideways: bool = False
    """Whether to pull only at right angles to the model, which leaves its norm alone."""

    def per_receiver(self, view: EdgeView) -> Tensor:
        own = view.own
        usual = lower_median(distances_from_own(view.honest.gather()), neighbours(view.honest))
        goal = torch.randn(own.shape[1], generator=torch_generator("creep")).to(own)
        if self.sideways:
            radial = normalize(own, dim=1)
            goal = goal - (radial @ goal)[:, None] * radial
        return view.mean + self.factor * usual * normalize(goal, dim=-1)
