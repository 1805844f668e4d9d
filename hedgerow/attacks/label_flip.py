from torch import Tensor

from hedgerow.attacks.base import Attack, View


class LabelFlip(Attack):
    """Trains honestly on labels reversed from y to classes - 1 - y."""

    name = "label-flip"
    trains = True

    def relabel(self, labels: Tensor, classes: int) -> Tensor:
        return classes - 1 - labels

    def __call__(self, view: View) -> Tensor:
        return view.own
