from pydantic import PositiveFloat

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.columns import gram_by_blocks
from hedgerow.defenses.geometry import OVERSIZED, cosines, oversized
from hedgerow.defenses.inbox import Inbox
from hedgerow.late import Tensor, torch


class FoolsGold(Defense):
    """Discounts clients whose summed updates resemble another's (Fung et al., 2020)."""

    name = "foolsgold"
    knows_clients = True
    confidence: PositiveFloat = 1.0

    @property
    def overwrites(self) -> bool:
        return type(self) is FoolsGold  # a subclass may read the updates afterwards

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        huge, state = oversized(inbox.norms()), dict(context.state)
        nothing = inbox.updates.new_zeros(()).expand(inbox.updates.shape[1])
        pasts = [state.get(client, nothing).to(nothing) for client in inbox.clients]
        counted = (~huge).to(nothing)[:, None]

        def sums(columns: slice) -> Tensor:
            block = torch.stack([past[columns] for past in pasts])
            return block.addcmul_(inbox.updates[:, columns], counted).double()

        gram = gram_by_blocks(sums, inbox.updates.shape, huge.device)
        weights = torch.zeros_like(huge, dtype=torch.float64)
        weights[~huge] = self._weights(cosines(gram)[~huge][:, ~huge])
        aggregate = inbox.average(weights)

        # Only now may the new sums take the updates' place. A row that is kept as a view keeps
        # all the others alive, so it is copied unless the whole state is replaced.
        replaces_all = state.keys() <= set(inbox.clients)
        room = inbox.room_for(len(pasts))
        for row, (client, past) in enumerate(zip(inbox.clients, pasts, strict=True)):
            out = room[row] if replaces_all else None
            state[client] = torch.addcmul(past, inbox.updates[row], counted[row], out=out)
        refused = {
            OVERSIZED: huge[None],
            "its history is too like another client's": weights[None] == 0,
        }
        return Outcome(aggregate, refused, state)

    def _weights(self, similarity: Tensor) -> Tensor:
        closest = similarity.fill_diagonal_(0).amax(dim=1)
        # Pardon a client for resembling one that is more suspect than itself.
        pardoned = similarity * (closest[:, None] / closest).nan_to_num(1.0).clamp(max=1)
        rates = (1 - pardoned.amax(dim=1)).clamp(min=0)
        rates = (rates / rates.max()).nan_to_num(1.0).clamp(max=0.99)
        return (self.confidence * rates.logit() + 0.5).clamp(0, 1)
