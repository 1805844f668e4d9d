import numpy as np
from pydantic import Field

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.columns import column_blocks, sum_blocks
from hedgerow.defenses.geometry import shrinkage
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.mean_shift import mean_shift
from hedgerow.late import Tensor, torch
from hedgerow.seeds import numpy_generator

_NORM_RANGE = 0.1, 3.0
_FEWEST_COORDINATES = 1000


class SignGuard(Defense):
    """Keeps updates of usual size whose shares of signs cluster with most (Xu et al., 2022)."""

    name = "signguard"
    fewest_clients = 3
    sample_fraction: float = Field(0.1, gt=0, le=1)

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        norms, size = inbox.norms(), inbox.updates.shape[1]
        median = norms.quantile(0.5)
        odd_size = (norms < _NORM_RANGE[0] * median) | (norms > _NORM_RANGE[1] * median)

        count = min(size, max(_FEWEST_COORDINATES, int(self.sample_fraction * size)))
        columns = numpy_generator(context.secret, context.round).choice(size, count, replace=False)
        shares = _sign_counts(inbox.updates, torch.from_numpy(np.sort(columns))).float() / count
        labels = mean_shift((shares / shares.amax(dim=0)).nan_to_num(0.0).double().cpu().numpy())
        odd_signs = torch.from_numpy(labels != np.bincount(labels).argmax()).to(norms.device)

        kept = ~(odd_size | odd_signs)
        return Outcome(
            inbox.combine(kept * shrinkage(norms, median) / kept.sum().clamp(min=1)),
            {
                "an update of unusual size": odd_size[None],
                "unusual shares of signs": odd_signs[None],
            },
        )


def _sign_counts(updates: Tensor, columns: Tensor) -> Tensor:
    """How many of these columns are positive, zero and negative in each row."""
    columns = columns.to(updates.device)

    def tally(part: slice) -> Tensor:
        signs = updates.gather(1, columns[part].expand(len(updates), -1)).sign_()
        return torch.stack([signs.sum(dim=1), signs.abs_().sum(dim=1)])

    blocks = column_blocks(len(columns), len(updates), updates.device)
    net, moved = sum_blocks(tally, blocks, updates.device)
    return torch.stack([(moved + net) / 2, len(columns) - moved, (moved - net) / 2], dim=1)
