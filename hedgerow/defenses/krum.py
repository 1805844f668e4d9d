"""Krum and Multi-Krum (Blanchard et al., 2017)."""

from pydantic import PositiveInt

from hedgerow.defenses.base import AssumesAttackers, Context, Outcome
from hedgerow.defenses.inbox import Inbox, ranks
from hedgerow.defenses.sorting import sorted_rows
from hedgerow.errors import ConditionError
from hedgerow.late import Tensor, torch


class Krum(AssumesAttackers):
    """The one update that lies closest to its n - f - 2 nearest neighbours."""

    name = "krum"
    modes = ("central", "gossip")
    condition = "n >= 2f + 3"

    def holds(self, clients: int, assumed: int) -> bool:
        return clients >= 2 * assumed + 3

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        assumed = self.assumed_at(inbox, context)
        order = krum_ranks(inbox.distances(), inbox.heard, assumed, own=context.local is not None)
        kept = order < self._kept(inbox.counts, assumed)[:, None]
        return Outcome(inbox.average(kept), {"farther from its neighbours than those kept": ~kept})

    def _kept(self, clients: Tensor, assumed: Tensor) -> Tensor:
        return torch.ones_like(clients)


class MultiKrum(Krum):
    """The mean of the n - f updates that Krum scores best."""

    name = "multi-krum"
    keep: PositiveInt | None = None

    def check(self, clients: int, attackers: int = 0) -> None:
        super().check(clients, attackers)
        if self.keep and self.keep > clients:
            raise ConditionError(f"{self.name} cannot keep {self.keep} of {clients} updates")

    def _kept(self, clients: Tensor, assumed: Tensor) -> Tensor:
        return torch.full_like(clients, self.keep) if self.keep else clients - assumed


def krum_ranks(distances: Tensor, heard: Tensor, assumed: Tensor, own: bool = False) -> Tensor:
    """Rank each receiver's places by Krum's score, from 0 for the best. Overwrites `distances`."""
    nearest = sorted_rows(distances.masked_fill_(~heard[:, None], torch.inf))
    # Each update is its own nearest, at distance zero, so one more is summed.
    summed = (
        torch.arange(heard.shape[1], device=heard.device) < (heard.sum(1) - assumed - 1)[:, None]
    )
    scores = nearest.masked_fill_(~summed[:, None], 0.0).sum(dim=2)
    if own:  # on a ring a node's own model ties for first place, and would always win
        scores[:, 0] *= 1 + 1e-6
    return ranks(scores, heard)
