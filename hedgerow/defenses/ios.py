from hedgerow.defenses.base import AssumesAttackers, Context, Local, Outcome
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.peer import PeerDefense
from hedgerow.late import torch


class Ios(PeerDefense, AssumesAttackers):
    """Drops, f times over, the neighbour farthest from the weighted mean (Wu et al., 2023)."""

    name = "ios"
    condition = "n > f + 1"

    def holds(self, clients: int, assumed: int) -> bool:
        return clients > assumed + 1

    def mix(self, inbox: Inbox, context: Context, local: Local) -> Outcome:
        gram, kept, assumed = inbox.gram(), inbox.heard.clone(), self.assumed_at(inbox, context)
        places = torch.arange(kept.shape[1], device=kept.device)
        for removed in range(int(assumed.max())):
            shares = inbox.weights.double() * kept
            shares /= shares.sum(dim=1, keepdim=True)
            # The squared distance from the mean, less a term that is the same for all.
            distances = gram.diagonal(dim1=1, dim2=2) - 2 * (gram @ shares[..., None]).squeeze(2)
            farthest = distances.masked_fill(~kept | (places == 0), -torch.inf).argmax(dim=1)
            kept &= (places != farthest[:, None]) | (places == 0) | (removed >= assumed[:, None])
        return Outcome(
            inbox.average(inbox.weights * kept), {"farthest from the weighted mean": ~kept}
        )
