from hedgerow.attacks.base import Attack, EdgeView, View
from hedgerow.late import Tensor


class NoAttack(Attack):
    """Everyone is honest, whatever `fraction` says."""

    name = "none"
    trains = True

    def count(self, clients: int) -> int:
        return 0

    def __call__(self, view: View) -> Tensor:
        return view.own

    def per_receiver(self, view: EdgeView) -> Tensor:
        return view.mean
