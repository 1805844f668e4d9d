from collections.abc import Callable
from typing import Literal

from hedgerow.attacks.base import View
from hedgerow.attacks.search import Directed, assumable, gram_with, krum_model
from hedgerow.defenses.columns import fill_blocks, sum_blocks
from hedgerow.defenses.sorting import sorted_rows
from hedgerow.late import Tensor, torch
from hedgerow.memory import empty_rows

# A majority beats these rules at any step. This multiple of the longest honest update is the limit.
_REACH = 20.0
_HALVINGS = 20


class AgrTailored(Directed):
    """The step that does most harm to the rule named in `target`."""

    name = "agr-tailored"
    target: Literal["multi-krum", "krum", "median", "trimmed-mean"] = "multi-krum"

    def step(self, view: View, push: Tensor) -> float:
        low, high = 0.0, _REACH * float(view.norms().max())
        pays = (
            self._selected(view, push) if "krum" in self.target else self._gains(view, push, high)
        )
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if pays(middle) else (low, middle)
        return low

    def _selected(self, view: View, push: Tensor) -> Callable[[float], bool]:
        """Whether attackers fill as many of the rule's places as they could."""
        ranks = krum_model(gram_with(view, push, view.mean), view.attackers)
        kept = (
            1 if self.target == "krum" else view.clients - assumable(view.clients, view.attackers)
        )
        return lambda step: int((ranks(step) < kept).sum()) == min(kept, view.attackers)

    def _gains(self, view: View, push: Tensor, limit: float) -> Callable[[float], bool]:
        """Whether a longer step would move the rule's result still farther from the mean."""
        mean, attackers = view.mean, view.attackers
        count = len(view.honest) + attackers
        trim = (count - 1) // 2 if self.target == "median" else min(attackers, (count - 1) // 2)

        # Where f attackers send one value, the k-th lowest of all is that value, held between the
        # honest ranks k - f and k. So the honest updates are sorted once, and not for each step.
        def ranks_kept(columns: slice) -> Tensor:
            ordered = sorted_rows((view.honest[:, columns] - mean[columns]).mT).mT
            beyond = ordered.new_full((attackers, ordered.shape[1]), torch.inf)
            return torch.cat([-beyond, ordered, beyond])[trim : count - trim + attackers]

        band = fill_blocks(empty_rows(count - 2 * trim + attackers, mean), ranks_kept, view.blocks)

        def harm(step: float) -> float:
            def squares(at: slice) -> Tensor:
                kept = (step * push[at]).clamp(band[:-attackers, at], band[attackers:, at])
                return kept.mean(dim=0).double().square().sum()

            return float(sum_blocks(squares, view.blocks, push.device).sqrt())

        enough = 0.999 * harm(limit)
        return lambda step: harm(step) < enough
