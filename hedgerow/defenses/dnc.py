import numpy as np
from pydantic import PositiveFloat, PositiveInt

from hedgerow.defenses.base import AssumesAttackers, Context, Outcome
from hedgerow.defenses.geometry import centred
from hedgerow.defenses.inbox import Inbox, ranks
from hedgerow.late import torch
from hedgerow.seeds import numpy_generator


class Dnc(AssumesAttackers):
    """Drops the outliers along the top singular vector (Shejwalkar and Houmansadr, 2021)."""

    name = "dnc"
    condition = "n > repeats * filter * f"
    coordinates: PositiveInt = 10_000
    filter: PositiveFloat = 1.0
    repeats: PositiveInt = 1

    def holds(self, clients: int, assumed: int) -> bool:
        return clients > self.repeats * int(self.filter * assumed)

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        clients, size = inbox.updates.shape
        keep = clients - int(self.filter * int(self.assumed_at(inbox, context)))
        generator, kept = numpy_generator(context.secret, "dnc", context.round), inbox.heard.clone()
        for _ in range(self.repeats):
            columns = np.sort(generator.choice(size, min(size, self.coordinates), replace=False))
            sample = inbox.updates.index_select(1, torch.from_numpy(columns).to(inbox.sources))
            gram = Inbox.at_server(sample).gram()[0]
            gram = centred(gram, gram.new_full((clients,), 1 / clients))
            # A row's product with the top right singular vector is its entry in the left one.
            scores = torch.linalg.eigh(gram).eigenvectors[:, -1].square()
            kept &= ranks(scores[None], inbox.heard) < keep
        return Outcome(
            inbox.average(kept), {"an outlier along the main direction of spread": ~kept}
        )
