"""Randomness keyed on what it is for, so that no result depends on the order of work."""

from __future__ import annotations

import hashlib

import numpy as np

from hedgerow.late import torch


def derive_bytes(size: int, *key: object) -> bytes:
    """Return bytes that reveal neither the key nor the bytes of any other key."""
    return hashlib.shake_256(repr(key).encode()).digest(size)


def simulation_secret(seed: int) -> bytes:
    """From the seed only because every client is simulated, and no attack's view holds it."""
    return derive_bytes(32, seed, "secret")


def derive_seed(*key: object) -> int:
    return int.from_bytes(derive_bytes(8, *key)) >> 1


def numpy_generator(*key: object) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*key))


def torch_generator(*key: object) -> torch.Generator:
    """Return a CPU generator: drawing there gives every device the same numbers."""
    return torch.Generator().manual_seed(derive_seed(*key))
