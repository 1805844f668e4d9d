import numpy as np
from pydantic import Field

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.geometry import shrinkage
from hedgerow.defenses.inbox import Inbox
from hedgerow.late import torch
from hedgerow.seeds import numpy_generator

_NORM_RANGE = 0.1, 3.0
_FEWEST_COORDINATES = 1000


class SignGuard(Defense):
    """Keeps updates of usual size whose shares of signs cluster with most (Xu et al., 2022)."""

    name = "signguard"
    fewest_clients = 3
    sample_fraction: float = Field(0.1, gt=0, le=1)

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        from sklearn.cluster import MeanShift, estimate_bandwidth

        norms, size = inbox.norms(), inbox.updates.shape[1]
        median = norms.quantile(0.5)
        odd_size = (norms < _NORM_RANGE[0] * median) | (norms > _NORM_RANGE[1] * median)

        count = min(size, max(_FEWEST_COORDINATES, int(self.sample_fraction * size)))
        columns = numpy_generator(context.secret, context.round).choice(size, count, replace=False)
        signs = inbox.updates[:, np.sort(columns)].sign()
        shares = torch.stack([(signs == sign).sum(dim=1) / count for sign in (1, 0, -1)], dim=1)
        features = (shares / shares.amax(dim=0)).nan_to_num(0.0).double().cpu().numpy()
        bandwidth = estimate_bandwidth(features, quantile=0.5) or 1e-6
        labels = MeanShift(bandwidth=bandwidth, bin_seeding=len(features) > 100).fit_predict(
            features
        )
        odd_signs = torch.from_numpy(labels != np.bincount(labels).argmax()).to(norms.device)

        kept = ~(odd_size | odd_signs)
        return Outcome(
            inbox.combine(kept * shrinkage(norms, median) / kept.sum().clamp(min=1)),
            {
                "an update of unusual size": odd_size[None],
                "unusual shares of signs": odd_signs[None],
            },
        )
