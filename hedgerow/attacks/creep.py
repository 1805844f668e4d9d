from pydantic import PositiveFloat

from hedgerow.attacks.base import Attack, EdgeView
from hedgerow.attacks.pulls import GOALS, Goal, sideways, usual_distance
from hedgerow.late import Tensor, functional


class Creep(Attack):
    """A steady pull towards a goal, `factor` times as long as an honest neighbour's."""

    name = "creep"
    factor: PositiveFloat = 0.5
    goal: Goal = "fixed"
    sideways: bool = False
    """Whether to pull only at right angles to the model, which leaves its norm alone."""

    def per_receiver(self, view: EdgeView) -> Tensor:
        goal = GOALS[self.goal](view)
        if self.sideways:
            goal = sideways(goal, view.own)
        return view.mean + self.factor * usual_distance(view) * functional.normalize(goal, dim=1)
