from hedgerow.attacks.base import Attack, EdgeView
from hedgerow.late import Tensor


class Isolation(Attack):
    """Cancels the honest neighbours' pull, so that a node's weighted mean is its own model."""

    name = "isolation"

    def per_receiver(self, view: EdgeView) -> Tensor:
        return view.own - view.balancing_pull
