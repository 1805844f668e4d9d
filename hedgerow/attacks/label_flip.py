from __future__ import annotations

from hedgerow.attacks.base import Attack, View
from hedgerow.late import Tensor, torch
from hedgerow.tasks.datasets import Dataset, Examples


class LabelFlip(Attack):
    """Trains honestly on labels reversed from y to classes - 1 - y."""

    name = "label-flip"
    trains = True
    poisons_data = True

    def poison(self, data: Dataset, generator: torch.Generator) -> Examples:
        return Examples(data.train.inputs, data.classes - 1 - data.train.labels)

    def __call__(self, view: View) -> Tensor:
        return view.own
