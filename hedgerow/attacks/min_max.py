from hedgerow.attacks.base import View
from hedgerow.attacks.search import Directed, gram_with
from hedgerow.defenses.inbox import squared_distances
from hedgerow.late import Tensor


class MinMax(Directed):
    """The longest step that stays as near to every honest update as the farthest two are."""

    name = "min-max"

    def step(self, view: View, push: Tensor) -> float:
        gram = gram_with(view, push, view.mean)
        honest, along = gram[:-1, :-1], gram[:-1, -1]
        slack = (squared_distances(honest).max() - honest.diagonal()).clamp(min=0)
        return float((along + (along.square() + slack).sqrt()).min())
