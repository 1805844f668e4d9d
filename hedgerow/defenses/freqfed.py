from math import isqrt

import numpy as np

from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.geometry import OVERSIZED, gram_of, majority_cluster, oversized
from hedgerow.defenses.inbox import Inbox
from hedgerow.late import Tensor, torch


class FreqFed(Defense):
    """Keeps the majority cluster of the models' low DCT frequencies (Fereidooni et al., 2024)."""

    name = "freqfed"
    fewest_clients = 3

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        huge = oversized(inbox.norms())
        base = low_frequencies(context.reference).double()
        # The transform is linear, and small updates keep their precision apart from the model.
        spectra = torch.stack([base + low_frequencies(update) for update in inbox.updates])
        kept = majority_cluster(gram_of(spectra.nan_to_num_(0.0, 0.0, 0.0))).to(huge.device)
        refused = {OVERSIZED: huge[None], "outside the majority cluster of spectra": ~kept[None]}
        return Outcome(inbox.average(kept & ~huge), refused)


def low_frequencies(vector: Tensor) -> Tensor:
    """Pad to a square, and keep the corner of its 2-D DCT where row + column <= side / 2."""
    from scipy.fft import dct

    side = isqrt(len(vector) - 1) + 1
    low = side // 2 + 1
    square = np.pad(vector.cpu().numpy(), (0, side**2 - len(vector))).reshape(side, side)
    corner = dct(dct(square, norm="ortho", overwrite_x=True)[:, :low], axis=0, norm="ortho")[:low]
    return torch.from_numpy(corner[np.tri(low, dtype=bool)[::-1]])
