from hedgerow.attacks.base import View
from hedgerow.attacks.search import Directed
from hedgerow.late import Tensor


class MinSum(Directed):
    """The longest step whose summed squared distances exceed no honest update's."""

    name = "min-sum"

    def step(self, view: View, push: Tensor) -> float:
        # Such a sum depends only on the distance from the mean.
        return float(view.norms(view.mean).max())
