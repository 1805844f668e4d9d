import numpy as np

from hedgerow.defenses.base import AssumesAttackers, Context, Outcome
from hedgerow.defenses.inbox import Inbox
from hedgerow.late import Tensor, torch


class Bulyan(AssumesAttackers):
    """Repeated Krum, then the values nearest each coordinate's median (El Mhamdi et al., 2018)."""

    name = "bulyan"
    condition = "n >= 4f + 3"

    def holds(self, clients: int, assumed: int) -> bool:
        return clients >= 4 * assumed + 3

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        assumed = int(self.assumed_at(inbox, context))
        chosen = self.select(inbox, context, assumed)
        count = int(chosen.sum())
        width = count - 2 * assumed

        def nearest_mean(columns: Tensor) -> Tensor:
            median = columns[..., (count - 1) // 2, None] / 2 + columns[..., count // 2, None] / 2
            # The nearest values are a window, which slides up while that brings it nearer.
            slides = median - columns[..., : count - width] > columns[..., width:] - median
            window = slides.sum(dim=2, keepdim=True) + torch.arange(width, device=columns.device)
            return columns.gather(2, window).div_(width).sum(dim=2)

        means = inbox.only(chosen).by_sorted_columns(nearest_mean)
        return Outcome(means, {"not chosen by repeated Krum": ~chosen})

    def select(self, inbox: Inbox, context: Context, assumed: int) -> Tensor:
        """Mark n - 2f places, scoring afresh after each."""
        # On the host, since each of the many small steps waits for the last.
        distances, pool = inbox.distances()[0].cpu().numpy(), inbox.heard[0].cpu().numpy().copy()
        while len(left := np.flatnonzero(pool)) > 2 * assumed:
            nearest = np.sort(distances[left][:, left])
            # Each is its own nearest, at distance zero. At least one neighbour counts.
            scores = nearest[:, : max(len(left) - assumed - 1, 2)].sum(axis=1)
            pool[left[scores.argmin()]] = False
        return torch.from_numpy(~pool[None]).to(inbox.heard)
