from hedgerow.attacks.base import View
from hedgerow.attacks.search import Directed
from hedgerow.defenses.geometry import gram_of
from hedgerow.defenses.inbox import squared_distances
from hedgerow.late import Tensor


class MinMax(Directed):
    """The longest step that stays as near to every honest update as the farthest two are."""

    name = "min-max"

    def step(self, view: View, push: Tensor) -> float:
        gram = gram_of(view.deviations, push)
        honest, along = gram[:-1, :-1], gram[:-1, -1]
        slack = (squared_distances(honest).max() - honest.diagonal()).clamp(min=0)
        return float((along + (along.square() + slack).sqrt()).min())
