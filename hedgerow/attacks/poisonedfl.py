from math import sqrt

from pydantic import PositiveFloat, PositiveInt

from hedgerow.attacks.base import Attack, Memory, View
from hedgerow.late import Tensor, functional, torch
from hedgerow.seeds import torch_generator

_SIGNIFICANT, _BACK_OFF, _SMALLEST_FACTOR = 2.326, 0.7, 0.5


class PoisonedFl(Attack):
    """Pushes every weight one fixed way, round after round, with no data (Xie et al., 2025)."""

    name = "poisonedfl"
    remembers = True
    factor: PositiveFloat = 8.0
    review_every: PositiveInt = 50

    def observe(self, view: View) -> Memory:
        model, past = view.sent[0], view.memory
        if not past:
            factor = model.new_tensor(self.factor)
            return {
                "model": model,
                "reviewed": model,
                "update": torch.zeros_like(model),
                "factor": factor,
            }
        signs = (2 * torch.randint(2, model.shape, generator=torch_generator("poisonedfl")) - 1).to(
            model
        )
        factor, reviewed = past["factor"], past["reviewed"]
        if (view.round - 1) % self.review_every == 0:
            followed = int(((model - reviewed).sign() == signs).sum())
            failing = followed < (len(model) + _SIGNIFICANT * sqrt(len(model))) / 2
            if failing and _BACK_OFF * factor >= _SMALLEST_FACTOR:
                factor = _BACK_OFF * factor
            reviewed = model
        change = model - past["model"]
        sizes = functional.normalize(
            (change - change.norm() * functional.normalize(past["update"], dim=0)).abs(), dim=0
        )
        return {
            "model": model,
            "reviewed": reviewed,
            "update": factor * change.norm() * sizes * signs,
            "factor": factor,
        }

    def __call__(self, view: View) -> Tensor:
        return view.memory["update"]
