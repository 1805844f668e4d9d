from pydantic import PositiveInt

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.geometry import usual_size
from hedgerow.defenses.inbox import Inbox
from hedgerow.late import torch

# As shares of the usual update, so that small updates are treated like large ones.
_SMOOTHING, _TOLERANCE = 1e-6, 1e-5


class GeometricMedian(Defense):
    """The point with the least summed distance to the updates (Pillutla et al., 2022)."""

    name = "geometric-median"
    iterations: PositiveInt = 80

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        # Weiszfeld's iterates are mixtures of the updates, so only their shares are iterated.
        gram = inbox.gram()[0].cpu()
        unit, shares = usual_size(gram.diagonal().sqrt()), torch.zeros(len(gram), dtype=gram.dtype)
        for iteration in range(self.iterations):
            along = gram @ shares
            distances = (gram.diagonal() - 2 * along + shares @ along).clamp(min=0).sqrt()
            # The start is no estimate, and an update that lies on it must not hold it there.
            pulls = 1 / distances.clamp(min=unit * (_SMOOTHING if iteration else 1))
            move = pulls / pulls.sum() - shares
            shares += move
            if iteration and move @ gram @ move < (_TOLERANCE * unit) ** 2:
                break
        return Outcome(inbox.combine(shares.to(inbox.updates.device)))
