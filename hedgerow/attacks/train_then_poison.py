from pydantic import PositiveFloat

from hedgerow.attacks.base import Attack, View
from hedgerow.late import Tensor


class TrainThenPoison(Attack):
    """Trains honestly, then subtracts `factor` times the honest mean. It passes any probe."""

    name = "train-then-poison"
    omniscient = True
    trains = True
    factor: PositiveFloat = 3.0

    def __call__(self, view: View) -> Tensor:
        return view.own - self.factor * view.mean
