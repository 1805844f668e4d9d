from pydantic import PositiveFloat

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.geometry import OVERSIZED, cosines, gram_of, oversized
from hedgerow.defenses.inbox import Inbox
from hedgerow.late import Tensor, torch
from hedgerow.memory import empty_rows


class FoolsGold(Defense):
    """Discounts clients whose summed updates resemble another's (Fung et al., 2020)."""

    name = "foolsgold"
    knows_clients = True
    confidence: PositiveFloat = 1.0

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        huge, state = oversized(inbox.norms()), dict(context.state)
        sums, nothing = empty_rows(len(huge), inbox.updates), torch.zeros(())
        # A row that is kept as a view keeps all of `sums` alive, until all are replaced at once.
        replaces_all = state.keys() <= set(inbox.clients)
        for row, (client, skipped) in enumerate(zip(inbox.clients, huge.tolist(), strict=True)):
            past = state.get(client, nothing).to(sums)
            torch.add(past, inbox.updates[row], alpha=int(not skipped), out=sums[row])
            state[client] = sums[row] if replaces_all else sums[row].clone()
        weights = torch.zeros_like(huge, dtype=torch.float64)
        weights[~huge] = self._weights(cosines(gram_of(sums))[~huge][:, ~huge])
        refused = {
            OVERSIZED: huge[None],
            "its history is too like another client's": weights[None] == 0,
        }
        return Outcome(inbox.average(weights), refused, state)

    def _weights(self, similarity: Tensor) -> Tensor:
        closest = similarity.fill_diagonal_(0).amax(dim=1)
        # Pardon a client for resembling one that is more suspect than itself.
        pardoned = similarity * (closest[:, None] / closest).nan_to_num(1.0).clamp(max=1)
        rates = (1 - pardoned.amax(dim=1)).clamp(min=0)
        rates = (rates / rates.max()).nan_to_num(1.0).clamp(max=0.99)
        return (self.confidence * rates.logit() + 0.5).clamp(0, 1)
