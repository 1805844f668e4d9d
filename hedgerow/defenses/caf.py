from hedgerow.defenses.base import AssumesAttackers, Context, Outcome
from hedgerow.defenses.geometry import centred
from hedgerow.defenses.inbox import Inbox
from hedgerow.late import torch


class Caf(AssumesAttackers):
    """Fades updates out along their direction of greatest variance (Allouah et al., 2025)."""

    name = "caf"

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        gram = inbox.gram()[0].cpu()
        weights = torch.ones(len(gram), dtype=gram.dtype)
        floor = len(gram) - 2 * int(self.assumed_at(inbox, context))
        best, lowest = weights.clone(), torch.inf
        while weights.sum() > floor:
            live = weights > 0
            shares = weights[live] / weights.sum()
            spread, roots = centred(gram[live][:, live], shares), shares.sqrt()
            values, vectors = torch.linalg.eigh(roots * spread * roots[:, None])
            if values[-1] < lowest:
                best, lowest = weights.clone(), float(values[-1])
            scores = (spread @ (roots * vectors[:, -1])).square()
            if not scores.max() > 0:
                break
            weights[live] *= 1 - scores / scores.max()
        best = best[None].to(inbox.updates.device)
        return Outcome(
            inbox.average(best), {"faded out along the direction of greatest variance": best == 0}
        )
