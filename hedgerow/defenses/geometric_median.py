import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from hedgerow.cores import serial_blas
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
        with serial_blas():
            shares = self._shares(gram.numpy(), float(usual_size(gram.diagonal().sqrt())))
        return Outcome(inbox.combine(torch.from_numpy(shares).to(inbox.updates.device)))

    def _shares(self, gram: NDArray[np.float64], unit: float) -> NDArray[np.float64]:
        shares = np.zeros(len(gram))
        for iteration in range(self.iterations):
            along = gram @ shares
            distances = np.sqrt(np.maximum(gram.diagonal() - 2 * along + shares @ along, 0))
            # The start is no estimate, and an update that lies on it must not hold it there.
            pulls = 1 / np.maximum(distances, unit * (_SMOOTHING if iteration else 1))
            move = pulls / pulls.sum() - shares
            shares += move
            if iteration and move @ gram @ move < (_TOLERANCE * unit) ** 2:
                break
        return shares
