"""Ways to deal the training examples out to clients. Each returns every example's owner."""

import numpy as np
from numpy.typing import NDArray

from hedgerow.errors import HedgerowError

Indices = NDArray[np.int64]

_DIRICHLET_DRAWS = 1000


def iid(labels: Indices, clients: int, generator: np.random.Generator) -> Indices:
    return generator.permutation(len(labels)) % clients


def dirichlet(
    labels: Indices, clients: int, generator: np.random.Generator, beta: float
) -> Indices:
    """Split each class by shares from Dirichlet(beta), redrawn until nobody is empty."""
    sizes = np.bincount(labels)
    for _ in range(_DIRICHLET_DRAWS):
        shares = generator.dirichlet(np.full(clients, beta), size=len(sizes))
        counts = _apportion(sizes, shares)
        if counts.sum(axis=0).all():
            return _deal(labels, counts, generator)
    raise HedgerowError(
        f"data.beta = {beta} leaves some of the {clients} clients without data: "
        "raise it, or use fewer clients"
    )


def by_class(labels: Indices, clients: int, generator: np.random.Generator, held: int) -> Indices:
    """Give each client `held` classes, and split each class evenly among its holders."""
    sizes = np.bincount(labels)
    classes = len(sizes)
    if not classes / clients <= held <= classes:
        raise HedgerowError(
            f"data.classes-per-client = {held} cannot share {classes} classes among {clients} "
            f"clients: use {-(-classes // clients)} to {classes}"
        )
    holds = np.zeros((classes, clients))
    order = generator.permutation(classes)
    for client in range(clients):
        first = client * classes // clients
        holds[order[(first + np.arange(held)) % classes], client] = 1
    counts = _apportion(sizes, holds / holds.sum(axis=1, keepdims=True))
    if not counts.sum(axis=0).all():
        raise HedgerowError(f"the classes are too small to give each of {clients} clients data")
    return _deal(labels, counts, generator)


def _apportion(sizes: Indices, shares: NDArray[np.float64]) -> Indices:
    """Turn shares (classes x clients) into whole counts that sum to each class's size."""
    ends = np.rint(shares.cumsum(axis=1) * sizes[:, None]).astype(np.int64)
    counts: Indices = np.diff(ends, axis=1, prepend=0)
    return counts


def _deal(labels: Indices, counts: Indices, generator: np.random.Generator) -> Indices:
    owners = np.empty_like(labels)
    clients = np.arange(counts.shape[1])
    # One sort, since a search for each class would grow with classes times examples.
    by_class = np.argsort(labels.astype(np.min_scalar_type(len(counts))), kind="stable")
    owners[by_class] = np.concatenate([generator.permutation(clients.repeat(n)) for n in counts])
    return owners
