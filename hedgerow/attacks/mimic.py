from pydantic import PositiveInt

from hedgerow.attacks.base import Attack, Memory, View
from hedgerow.defenses.columns import product
from hedgerow.defenses.inbox import Inbox
from hedgerow.late import Tensor, functional, torch


class Mimic(Attack):
    """Copies the honest client that lies farthest along their spread (Karimireddy et al., 2022)."""

    name = "mimic"
    omniscient = True
    remembers = True
    warm_up: PositiveInt = 5
    """The rounds after which the choice of client stands."""

    def observe(self, view: View) -> Memory:
        if view.memory and view.round > self.warm_up:
            return view.memory
        honest, mean = view.honest, view.mean
        if view.memory:
            direction = view.memory["direction"]
        else:
            direction = honest[view.norms(mean).argmax()] - mean
        # One step a round of a power iteration on the running covariance.
        direction = functional.normalize(direction, dim=0)
        along = _projections(honest, direction)
        pushed = view.by_columns(lambda block, at: product(along, block - mean[at]))
        direction.lerp_(functional.normalize(pushed, dim=0), 1 / min(view.round, self.warm_up))
        victim = (view.honest_ids or range(len(honest)))[
            int(_projections(honest, direction).argmax())
        ]
        return {"direction": direction, "victim": torch.tensor(victim)}

    def __call__(self, view: View) -> Tensor:
        victim = int(view.memory["victim"])
        if victim in view.honest_ids:
            return view.honest[view.honest_ids.index(victim)]
        return view.honest[_projections(view.honest, view.memory["direction"]).argmax()]


def _projections(honest: Tensor, direction: Tensor) -> Tensor:
    """Of the updates less their mean."""
    along = Inbox.at_server(honest).project(direction)
    return (along - along.mean()).to(honest)
