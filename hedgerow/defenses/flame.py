from pydantic import NonNegativeFloat

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.geometry import majority_cluster, shifted_gram, shrinkage
from hedgerow.defenses.inbox import Inbox
from hedgerow.late import torch
from hedgerow.seeds import torch_generator


class Flame(Defense):
    """Clusters models by angle, clips to the median norm and adds noise (Nguyen et al., 2022)."""

    name = "flame"
    fewest_clients = 3
    noise: NonNegativeFloat = 0.001

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        kept, norms = majority_cluster(shifted_gram(inbox, context.reference)), inbox.norms()
        limit = norms.quantile(0.5)  # over everyone, the refused included
        mean = inbox.combine(kept * shrinkage(norms, limit) / kept.sum().clamp(min=1))
        noise = torch.randn(
            mean.shape, generator=torch_generator(context.secret, context.round)
        ).to(mean)
        # A weight that nobody moved is frozen, and must stay as it is.
        noisy = mean + self.noise * float(limit) * noise * (mean != 0)
        return Outcome(noisy, {"outside the majority cluster": ~kept[None]})
