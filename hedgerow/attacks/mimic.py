from pydantic import PositiveInt

from hedgerow.attacks.base import Attack, Memory, View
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
        deviations = view.deviations
        direction = view.memory.get("direction", deviations[deviations.norm(dim=1).argmax()])
        # One step a round of a power iteration on the running covariance.
        pushed = functional.normalize(
            (deviations @ functional.normalize(direction, dim=0)) @ deviations, dim=0
        )
        direction = functional.normalize(direction, dim=0).lerp(
            pushed, 1 / min(view.round, self.warm_up)
        )
        victim = (view.honest_ids or range(len(deviations)))[int((deviations @ direction).argmax())]
        return {"direction": direction, "victim": torch.tensor(victim)}

    def __call__(self, view: View) -> Tensor:
        victim = int(view.memory["victim"])
        if victim in view.honest_ids:
            return view.honest[view.honest_ids.index(victim)]
        return view.honest[(view.honest @ view.memory["direction"]).argmax()]
