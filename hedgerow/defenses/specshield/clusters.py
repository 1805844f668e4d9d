"""Clusters of profiles: z-scores, two principal components, and DBSCAN."""

import numpy as np
from numpy.typing import NDArray

from hedgerow.defenses.specshield.spectrum import Floats

NOISE = -1


def standardise(profiles: Floats) -> Floats:
    """Take z-scores of each feature over the clients, clipped to [-5, 5]."""
    spread = profiles.std(axis=0)
    varies = spread > 1e-9 * np.abs(profiles).max(axis=0)
    scores: Floats = (profiles - profiles.mean(axis=0)) / np.where(varies, spread, np.inf)
    return scores.clip(-5, 5)


def cluster(profiles: Floats, radius: float, min_samples: int) -> tuple[NDArray[np.int_], Floats]:
    """Return each profile's DBSCAN label, or `NOISE`, and its place in the PCA plane."""
    scores = standardise(profiles)
    scores -= scores.mean(axis=0)
    axes = np.linalg.eigh(scores.T @ scores).eigenvectors[:, :-3:-1]
    points = scores @ (axes * np.sign(axes[np.abs(axes).argmax(axis=0), [0, 1]]))
    across, up = (np.subtract.outer(axis, axis) for axis in points.T)
    return dbscan(np.hypot(across, up) <= radius, min_samples), points


def dbscan(near: NDArray[np.bool_], min_samples: int) -> NDArray[np.int_]:
    """Label points as scikit-learn does, whose import would take a sixth of a short run."""
    from scipy.sparse.csgraph import connected_components

    core = near.sum(axis=1) >= min_samples
    count, components = connected_components(near[np.ix_(core, core)], directed=False)
    labels = np.where(near[:, core], components, count).min(axis=1, initial=count)
    return np.where(labels < count, labels, NOISE)
