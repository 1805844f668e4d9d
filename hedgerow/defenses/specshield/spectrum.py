"""The paper's signal pipeline: wavelet bands and their entropy."""

from math import sqrt
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hedgerow.late import pywt

Floats = NDArray[np.floating[Any]]
Profile = Literal["dwt", "dct", "raw"]
"""The transform that splits a signal into bands. The last two are the paper's ablation."""

BANDS = ("A3", "D3", "D2", "D1")


def bands(signal: Floats, profile: Profile = "dwt") -> list[Floats]:
    """Split the last axis into three orthogonal db4 levels (Eq. 6), in the order of `BANDS`.

    The other profiles cut the cosine transform, or the signal itself, into parts of those sizes.
    """
    if profile != "dwt":
        from scipy.fft import dct

        whole = dct(signal, norm="ortho") if profile == "dct" else signal
        return np.split(whole, [whole.shape[-1] // part for part in (8, 4, 2)], axis=-1)
    details: list[Floats] = []
    for _ in BANDS[1:]:  # `pywt.wavedec` would warn on the short signals of tiny models
        signal, detail = pywt.dwt(signal, "db4", mode="periodization")
        details.insert(0, detail)
    return [signal, *details]


def entropy(band: Floats) -> float:
    """Shannon entropy of a band's normalised energies (Eqs. 8 and 9); zero for a silent band."""
    shares = np.square(unit(band))
    return -dot(shares, np.log(np.maximum(shares, np.finfo(shares.dtype).tiny)))


def unit(vector: Floats) -> Floats:
    """Scale to norm one (Eq. 5), leaving zero as it is."""
    peak = max(vector.max(initial=0), -vector.min(initial=0))
    if peak == 0:
        return vector
    bounded: Floats = vector / peak  # a client's values may be too large to square
    bounded /= sqrt(dot(bounded, bounded))
    return bounded


def dot(first: Floats, second: Floats) -> float:
    # `@` would wake BLAS threads, which then spin on the cores that clients train on.
    return float(np.einsum("i,i", first, second))


def length(vector: Floats) -> float:
    return sqrt(np.einsum("i,i", vector, vector, dtype=float))
