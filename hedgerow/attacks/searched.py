from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pydantic import PositiveInt

from hedgerow.attacks.base import Attack, EdgeView, View
from hedgerow.attacks.label_flip import LabelFlip
from hedgerow.attacks.label_merge import LabelMerge
from hedgerow.attacks.pulls import Goal, strongest_pull
from hedgerow.defenses.base import Outcome, State
from hedgerow.errors import HedgerowError
from hedgerow.late import Tensor, functional, torch
from hedgerow.tasks.datasets import Dataset, Examples

FIRST_STRENGTH = 0.5
_WEAKEST, _STRONGEST = 0.03, 30.0
# Multiples of the last round's strength. Every fourth round looks farther.
_NEAR, _FAR, _FAR_EVERY = (0.6, 1.0, 1.7), (0.25, 0.6, 1.0, 1.7, 5.0), 4
_POISONS = {"flip": LabelFlip, "merge": LabelMerge}


@dataclass(frozen=True)
class Plan:
    updates: Tensor
    strength: float
    state: State
    """That of the attackers' copy of the defence, after these updates."""


class Searched(Attack):
    """Honest training plus a push, as strong as does most harm to a copy of the defence in use."""

    name = "searched"
    omniscient = rehearses = True
    probe_aware: bool = True
    claim: PositiveInt | None = 10
    direction: Literal["unit", "std", "sign", "bias", "prior", "flip", "merge"] = "unit"
    """Against a server, which way it pushes."""
    goal: Goal = "relabel"
    """In gossip, where it pulls each node."""

    def poison(self, data: Dataset, generator: torch.Generator) -> Examples:
        return _POISONS[self.direction]().poison(data, generator)

    def plan(self, view: View, rehearse: Callable[[Tensor], Outcome], strength: float) -> Plan:
        """Try strengths around the last, and keep the one that moves the aggregate farthest."""
        own = view.train(view.sent, False)
        if not self.is_active(view.round):
            return Plan(own, strength, rehearse(own).state)
        pushes = self._pushes(view, own)
        aim, covered = functional.normalize(pushes.mean(dim=0), dim=0), own + self.cover(view)
        looks_far = (view.round - (self.start or 1)) % _FAR_EVERY == 0

        def attempt(multiple: float) -> tuple[float, Plan]:
            tried = min(max(strength * multiple, _WEAKEST), _STRONGEST)
            updates = covered.add(pushes, alpha=tried)
            outcome = rehearse(updates)
            return float(outcome.aggregate[0] @ aim), Plan(updates, tried, outcome.state)

        # On a tie, as when every try is refused, the weakest comes first.
        return max(map(attempt, _FAR if looks_far else _NEAR), key=lambda tried: tried[0])[1]

    def __call__(self, view: View) -> Tensor:
        raise HedgerowError("searched needs a copy of the defence, which only a simulation has")

    def per_receiver(self, view: EdgeView) -> Tensor:
        return strongest_pull(view, self.goal)

    def _pushes(self, view: View, own: Tensor) -> Tensor:
        """At strength one: training on poisoned data, or a push as long as the usual update."""
        if self.direction in _POISONS:
            return view.train(view.sent, True) - own
        tilts = self.direction in ("bias", "prior")
        along = _tilt(view, self.direction == "prior") if tilts else view.along(self.direction)
        return -float(view.norms().median()) * functional.normalize(along, dim=0)[None]


def _tilt(view: View, through_weights: bool) -> Tensor:
    """Favour some classes, as skewed data does: by the last bias, or along the main input."""
    assert view.layout
    along, arrays = torch.zeros_like(view.mean), list(view.layout.spans.items())
    matrices = [(slot, span) for slot, span in arrays if len(slot.shape) > 1]
    slot, span = matrices[-1] if through_weights and matrices else arrays[-1]
    neurons = slot.shape[0] if slot.shape else 1
    rows = view.honest[:, span].reshape(len(view.honest) * neurons, -1)
    main = torch.linalg.svd(rows, full_matrices=False).Vh[0]
    main = main if main.sum() >= 0 else -main
    along[span] = torch.outer(torch.linspace(-1, 1, neurons).to(main), main).flatten()
    return along
