"""Sizes, angles and clusters of a server's updates, shared by several rules."""

import numpy as np

from hedgerow.defenses.inbox import Inbox
from hedgerow.late import Tensor, torch

OVERSIZED = "an update over a hundred times the usual size"


def usual_size(norms: Tensor) -> Tensor:
    """The lower median of the norms that are not zero."""
    return norms[norms > 0].median() if norms.any() else norms.new_ones(())


def oversized(norms: Tensor, multiple: float = 100) -> Tensor:
    """For rules that judge by angle or by past conduct, which one huge update would overwhelm."""
    # Where most updates are zero, the few others must not set their own limit.
    return norms > multiple * (float(norms.median()) or 1.0)


def shrinkage(norms: Tensor, limit: Tensor | float) -> Tensor:
    """The factors that clip vectors of these norms to `limit`."""
    return (limit / norms).nan_to_num(1.0).clamp(max=1)


def cosines(gram: Tensor) -> Tensor:
    """A zero vector is at right angles to all."""
    norms = gram.diagonal().sqrt()
    return (gram / norms / norms[:, None]).nan_to_num(0.0, 0.0, 0.0).clamp(-1, 1)


def shifted_gram(inbox: Inbox, shift: Tensor) -> Tensor:
    """The inner products of updates + shift, without forming those sums in float32."""
    along = inbox.project(shift)
    return inbox.gram()[0] + along + along[:, None] + shift.double().square().sum()


def centred(gram: Tensor, shares: Tensor) -> Tensor:
    """The inner products of the vectors less their mean, taken with these shares."""
    along = gram @ shares
    return gram - along - along[:, None] + shares @ along


def majority_cluster(gram: Tensor) -> Tensor:
    """Who is in the one HDBSCAN cluster, by cosine distance, that holds over half of all."""
    from sklearn.cluster import HDBSCAN

    distances = (1 - cosines(gram)).fill_diagonal_(0).cpu().numpy()
    clusterer = HDBSCAN(
        len(gram) // 2 + 1,
        min_samples=1,
        metric="precomputed",
        allow_single_cluster=True,
        copy=True,
    )
    return torch.from_numpy(clusterer.fit_predict(np.maximum(distances, distances.T)) >= 0).to(
        gram.device
    )
