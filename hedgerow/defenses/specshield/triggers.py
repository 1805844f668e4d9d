"""Finds backdoor triggers in the spectrum of the layer that reads the input.

That layer's update is made of the inputs trained on. A patch is a peak among its wavelet
coefficients, and a faint wave is a peak among its cosines, where the others have next to nothing.
"""

from functools import partial

import numpy as np

from hedgerow.cores import on_each_core
from hedgerow.defenses.specshield.clusters import NOISE, dbscan
from hedgerow.defenses.specshield.spectrum import Floats, Profile, bands
from hedgerow.late import torch

# The least peak that marks a trigger in each basis. Skew raises everyone's peaks, and the bar too.
_BARS, _OVER_USUAL_PEAK = {"raw": 100.0, "dwt": 100.0, "dct": 60.0}, 11.0
_BASES: dict[Profile, tuple[Profile, ...]] = {
    "raw": ("raw",),
    "dct": ("dct",),
    "dwt": ("dwt", "dct"),
}
_ALONE, _IN_COMPANY = 20.0, 0.4
_RADIUS, _MIN_SAMPLES = 0.5, 3
_FLOOR, _STRONG_SKEW = 0.03, 1.5
_FEWEST_INPUTS, _FEWEST_CLIENTS = 16, 5
_SMOOTH = 0.65


def carry_triggers(layer: Floats, profile: Profile, clustering: bool, skew: float = 1.0) -> Floats:
    """1 for each client whose rows of `layer`, clients x neurons x inputs, show a trigger.

    One client's odd example can make a peak too. So a lone peak must be far higher than one that a
    cluster of clients shares.
    """
    flagged = np.zeros(len(layer))
    if layer.shape[2] < _FEWEST_INPUTS or len(layer) < _FEWEST_CLIENTS or not _is_smooth(layer):
        return flagged
    excess = np.hstack(
        [*on_each_core(partial(_excess, layer), _BASES[profile], torch.device("cpu"))]
    )
    excess /= max(1.0, skew / _STRONG_SKEW) ** 1.5  # there, the holders of a class share peaks
    peaks = excess.max(axis=1)
    flagged[peaks > _ALONE] = 1
    suspects = np.flatnonzero(peaks > _IN_COMPANY)
    if clustering and (peaks > 1).sum() >= _MIN_SAMPLES - 1:
        directions = excess[suspects] / np.linalg.norm(excess[suspects], axis=1, keepdims=True)
        labels = dbscan(1 - np.einsum("ik,jk", directions, directions) <= _RADIUS, _MIN_SAMPLES)
        for label in set(labels) - {NOISE}:
            members = suspects[labels == label]
            if np.median(peaks[members]) > 1:
                flagged[members] = 1
    return flagged


def _is_smooth(layer: Floats) -> bool:
    """Whether the inputs are a signal. In a table or a text, rare features are no anomaly."""
    energies = _median_client(_energies(layer[:, :4], "dct"))[1:]
    return bool(energies[: len(energies) // 2].sum() > _SMOOTH * energies.sum())


def _excess(layer: Floats, basis: Profile) -> Floats:
    """Each coefficient's energy over the median client's, as a multiple of the bar."""
    energies = _energies(layer, basis)
    usual = _median_client(energies)
    ratios = energies / (usual + _FLOOR * np.median(usual) + 1e-30)
    excess: Floats = ratios / max(_BARS[basis], _OVER_USUAL_PEAK * np.median(ratios.max(axis=1)))
    return excess


def _energies(layer: Floats, basis: Profile) -> Floats:
    """Clients x coefficients, as shares of each client's energy."""
    squares = [np.einsum("cnk,cnk->ck", band, band) for band in bands(layer, basis)]
    energies = np.hstack(squares, dtype=float)
    shares: Floats = energies / np.maximum(energies.sum(axis=1, keepdims=True), 1e-30)
    return shares


def _median_client(energies: Floats) -> Floats:
    ordered = np.sort(energies, axis=0)  # in a third of the time of `np.median`
    middle: Floats = (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
    return middle
