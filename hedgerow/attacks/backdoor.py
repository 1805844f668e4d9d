"""What backdoors share: a trigger on some training images, relabelled as the target class."""

from __future__ import annotations

from abc import abstractmethod

from pydantic import Field, NonNegativeInt, PositiveFloat

from hedgerow.attacks.base import Attack, View
from hedgerow.errors import HedgerowError
from hedgerow.late import Tensor, torch
from hedgerow.tasks.datasets import Dataset, Examples


class Backdoor(Attack):
    trains = True
    poisons_data = True

    rate: float = Field(gt=0, le=1)
    """The share of an attacker's examples that carry the trigger."""
    label: NonNegativeInt = 0
    factor: PositiveFloat | None = 1.0
    """None is model replacement: enough for the attackers' mean to become the global model."""

    @abstractmethod
    def stamp(self, images: Tensor) -> Tensor:
        """Add the trigger to images whose pixels run from 0 to 1."""

    def poison(self, data: Dataset, generator: torch.Generator) -> Examples:
        inputs, labels = data.train.inputs.clone(), data.train.labels.clone()
        chosen = (torch.rand(len(labels), generator=generator) < self.rate).to(labels.device)
        inputs[chosen], labels[chosen] = self._triggered(inputs[chosen], data), self.label
        return Examples(inputs, labels)

    def test_set(self, data: Dataset) -> Examples:
        """The test images of other classes, triggered and labelled as the attacker wants."""
        others = data.test.labels != self.label
        inputs = self._triggered(data.test.inputs[others], data)
        return Examples(inputs, torch.full_like(data.test.labels[others], self.label))

    def __call__(self, view: View) -> Tensor:
        return (self.factor or view.clients / view.attackers) * view.own

    def _triggered(self, inputs: Tensor, data: Dataset) -> Tensor:
        if data.black_and_white is None:
            raise HedgerowError(f"{self.name} needs images")
        if self.label >= data.classes:
            raise HedgerowError(
                f"attack.label = {self.label}, but the classes are 0 to {data.classes - 1}"
            )
        black, white = data.black_and_white
        return black + (white - black) * self.stamp((inputs - black) / (white - black)).clamp(0, 1)
