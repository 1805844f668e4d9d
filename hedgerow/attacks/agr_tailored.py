from collections.abc import Callable
from typing import Literal

from hedgerow.attacks.base import View
from hedgerow.attacks.search import Directed, assumable, krum_model
from hedgerow.defenses.inbox import Inbox
from hedgerow.late import Tensor, torch

# A majority beats these rules at any step. This multiple of the longest honest update is the limit.
_REACH = 20.0
_HALVINGS = 20


class AgrTailored(Directed):
    """The step that does most harm to the rule named in `target`."""

    name = "agr-tailored"
    target: Literal["multi-krum", "krum", "median", "trimmed-mean"] = "multi-krum"

    def step(self, view: View, push: Tensor) -> float:
        low, high = 0.0, _REACH * float(view.honest.norm(dim=1).max())
        pays = (
            self._selected(view, push) if "krum" in self.target else self._gains(view, push, high)
        )
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if pays(middle) else (low, middle)
        return low

    def _selected(self, view: View, push: Tensor) -> Callable[[float], bool]:
        """Whether attackers fill as many of the rule's places as they could."""
        ranks = krum_model(view.deviations, push, view.attackers)
        kept = (
            1 if self.target == "krum" else view.clients - assumable(view.clients, view.attackers)
        )
        return lambda step: int((ranks(step) < kept).sum()) == min(kept, view.attackers)

    def _gains(self, view: View, push: Tensor, limit: float) -> Callable[[float], bool]:
        """Whether a longer step would move the rule's result still farther from the mean."""
        most = (view.clients - 1) // 2
        trim = most if self.target == "median" else min(view.attackers, most)

        def harm(step: float) -> float:
            updates = torch.vstack([view.deviations, (step * push).expand(view.attackers, -1)])
            inbox = Inbox.at_server(updates)
            return float(inbox.middle_mean(inbox.sources.new_tensor([trim])).norm())

        enough = 0.999 * harm(limit)
        return lambda step: harm(step) < enough
