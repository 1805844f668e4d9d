from __future__ import annotations

from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeFloat

from hedgerow.attacks.base import Memory, View
from hedgerow.attacks.label_flip import LabelFlip
from hedgerow.defenses.specshield.paper import SpecShieldPaper
from hedgerow.defenses.specshield.probe import response_profile
from hedgerow.defenses.specshield.spectrum import Floats
from hedgerow.late import Tensor, torch
from hedgerow.tasks.datasets import Dataset, Examples

_BLENDS = (0.0, 0.25, 0.5, 0.75, 1.0)


class ProfileMatch(LabelFlip):
    """SpecShield's Eq. 46: poison, plus clean loss, plus the distance from an honest profile.

    Training on a mix of flipped and true labels minimises the first two terms. A probe's answer
    then moves towards the attacker's own honest answer, for as long as that lowers the sum.
    """

    name = "profile-match"
    remembers = True
    target: Literal["specshield", "specshield-paper"] = "specshield"
    clean_weight: NonNegativeFloat = Field(0.25, alias="lambda")
    rho: NonNegativeFloat = 10.0

    def poison(self, data: Dataset, generator: torch.Generator) -> Examples:
        true = data.train.labels
        flips = torch.rand(len(true), generator=generator) * (1 + self.clean_weight) < 1
        flipped = super().poison(data, generator).labels
        return Examples(data.train.inputs, flipped.where(flips.to(true.device), true))

    def observe(self, view: View) -> Memory:
        return {"model": view.sent[0]}

    def __call__(self, view: View) -> Tensor:
        poisoned, model = (1 + self.clean_weight) * view.own, view.memory["model"]
        if (view.sent == model).all():
            return poisoned
        clean, unprobed = view.train(view.sent, False), model.expand_as(view.sent)
        # The default variant profiles how an update changes under the probe.
        before = (1 + self.clean_weight) * view.train(unprobed, True), view.train(unprobed, False)
        rows = zip(view.sent, poisoned, clean, *before, strict=True)
        return torch.stack([self._answer(model, *row) for row in rows])

    def _answer(
        self, model: Tensor, sent: Tensor, poisoned: Tensor, clean: Tensor, *before: Tensor
    ) -> Tensor:
        def profile(blend: float) -> Floats:
            update = poisoned.lerp(clean, blend)
            if self.target == "specshield-paper":
                return SpecShieldPaper().features(sent + update)
            response = update - before[0].lerp(before[1], blend)
            return np.array(response_profile(response.cpu().numpy(), (sent - model).cpu().numpy()))

        profiles = np.array([profile(blend) for blend in _BLENDS])
        distances = np.linalg.norm(profiles - profiles[-1], axis=1)
        # Near its minimum, the loss that was trained on grows with the square of the way left.
        costs = np.square(_BLENDS) + self.rho * distances / (distances[0] or 1.0)
        return poisoned.lerp(clean, _BLENDS[int(costs.argmin())])
