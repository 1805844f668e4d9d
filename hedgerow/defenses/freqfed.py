from math import isqrt

import numpy as np

from hedgerow.cores import on_each_core
from hedgerow.defenses.base import Context, Defense, Outcome
from hedgerow.defenses.geometry import OVERSIZED, majority_cluster, oversized, shifted_gram
from hedgerow.defenses.inbox import Inbox
from hedgerow.late import Tensor, torch
from hedgerow.memory import empty_rows


class FreqFed(Defense):
    """Keeps the majority cluster of the models' low DCT frequencies (Fereidooni et al., 2024)."""

    name = "freqfed"
    fewest_clients = 3

    def __call__(self, inbox: Inbox, context: Context) -> Outcome:
        huge = oversized(inbox.norms())
        base = low_frequencies(context.reference).nan_to_num_(0.0, 0.0, 0.0)
        spectra = empty_rows(len(huge), base)

        def transform(row: int) -> None:
            torch.nan_to_num(low_frequencies(inbox.updates[row]), 0.0, 0.0, 0.0, out=spectra[row])

        list(on_each_core(transform, range(len(spectra)), spectra.device))
        # The transform is linear, and small updates keep their precision apart from the model.
        kept = majority_cluster(shifted_gram(Inbox.at_server(spectra), base)).to(huge.device)
        refused = {OVERSIZED: huge[None], "outside the majority cluster of spectra": ~kept[None]}
        return Outcome(inbox.average(kept & ~huge), refused)


def low_frequencies(vector: Tensor) -> Tensor:
    """Pad to a square, and keep the corner of its 2-D DCT where row + column <= side / 2."""
    from scipy.fft import dct

    side = isqrt(len(vector) - 1) + 1
    low = side // 2 + 1
    values = vector.cpu().numpy()
    padding = np.zeros(side**2 - len(values), values.dtype)
    square = np.concatenate([values, padding]).reshape(side, side)
    corner = dct(dct(square, norm="ortho", overwrite_x=True)[:, :low], axis=0, norm="ortho")[:low]
    return torch.from_numpy(corner[np.tri(low, dtype=bool)[::-1]])
