"""One FGSM probe of one client, and what its answer proves.

The weights are cut into blocks, and a secret coin gives each block's probe its sign. The client
trains from w + probe and from w - probe. Half the difference of its two updates is its response.
If the client ignores the coins, each block of the response is as likely to point along the probe
as against it, whatever the other clients do.

On a simple task, training may respond along one direction only, and so cannot answer many coins at
once. Such a client gets straight probes, which tilt the last layer one way or the other.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf, log, sqrt

import numpy as np
from numpy.typing import NDArray

from hedgerow.defenses.specshield.spectrum import Floats, Profile, bands, dot, entropy, length, unit
from hedgerow.layout import Layout
from hedgerow.seeds import derive_bytes

_BLOCKS_PER_ARRAY = 256
# Where weights are small or zero, batch noise would drown a probe of their size.
_UPDATE_FLOOR = 2.0
# In arrays that the client trains.
_DEEP, _LAST = 10, 4
# A straight probe's size, and how much of the client's update a clear answer to it amounts to.
_STRAIGHT_SCALE, _CLEAR_SHARE = 3.0, 0.25
_CLEAR_CHANCES = 3.0
TRACE = 0.05
"""The share of a probe that a model trained from it still holds, at least."""


@dataclass(frozen=True)
class Reading:
    push: float
    """Evidence that the client's update works against the probe, as training does."""
    carry: float
    """Evidence that its model still holds some of the probe, and so began from the one sent."""
    retained: float
    """The share of the probe that its model still holds."""
    norm: float
    """The size of the response."""
    profile: Callable[[], list[float]]
    """For each wavelet band: cosine with minus the probe, share of the energy, and entropy.
    It is most of a reading's cost, so only a reading that counts works it out."""


class Prober:
    """Makes and reads probes around one global model."""

    def __init__(self, layout: Layout, reference: Floats, profile: Profile = "dwt") -> None:
        self._profile = profile
        starts, array_of_block = [], []
        arrays = [(slot, span) for slot, span in layout.spans.items() if slot.size]
        for index, (slot, span) in enumerate(arrays):
            # A block is a neuron, or an equal part of one where an array has few of them.
            neurons = slot.shape[0] if slot.shape else 1
            parts = min(slot.size // neurons, -(-_BLOCKS_PER_ARRAY // neurons))
            count = neurons * parts
            starts.append(span.start + np.arange(count) * slot.size // count)
            array_of_block.append(np.full(count, index))
        self._starts = np.concatenate(starts)
        self._lengths = np.diff(self._starts, append=layout.size)
        self._array_of_block = np.concatenate(array_of_block)
        self._spans = [span for _, span in arrays]
        self._neurons = [slot.shape[0] if slot.shape else 1 for slot, _ in arrays]
        self._precision = np.array([np.finfo(slot.dtype).eps for slot, _ in arrays])
        self._weight_sizes = self._mean_sizes(reference)

    @property
    def blocks(self) -> int:
        return len(self._starts)

    def make(self, update: Floats, scale: float, key: tuple[object, ...]) -> Floats:
        """Return epsilon * coins * sign(gradient), with minus the update as the gradient.

        Epsilon depends on no other client, so nobody can spoil an honest client's probe.
        """
        epsilon = scale * self._sizes(update)
        signed = (_coins(self.blocks, key) * epsilon[self._array_of_block]).clip(*_limits(update))
        probe: Floats = np.sign(update) * np.repeat(-signed.astype(update.dtype), self._lengths)
        return probe

    def make_straight(self, update: Floats, key: tuple[object, ...]) -> Floats:
        """Raise some outputs and lower the others, with one coin, in the last arrays trained."""
        epsilon = (_coins(1, key) * _STRAIGHT_SCALE * self._sizes(update)).clip(*_limits(update))
        probe = np.zeros_like(update)
        for index in np.flatnonzero(self._mean_sizes(update))[-2:]:
            span, neurons = self._spans[index], self._neurons[index]
            sums = update[span].reshape(neurons, -1).sum(axis=1, dtype=float)
            signs = np.sign(sums - sums.mean() * (neurons > 1))
            probe[span].reshape(neurons, -1)[:] = epsilon[index] * signs[:, None]
        return probe

    def read(self, probe: Floats, plus: Floats, minus: Floats) -> Reading:
        """Judge the updates that a client made from w + probe and from w - probe."""
        response, magnitudes = plus / 2 - minus / 2, np.abs(probe)
        pushed = -np.add.reduceat(np.multiply(response, probe, dtype=float), self._starts)
        extent = np.add.reduceat(magnitudes, self._starts, dtype=float)
        epsilon = np.maximum.reduceat(magnitudes, self._starts).astype(float)
        # Rounding can lean the same way in every block, and must not count as an answer.
        sizes = (self._weight_sizes + self._mean_sizes(plus))[self._array_of_block] + epsilon
        rounding = self._precision[self._array_of_block] * sizes * extent
        return Reading(
            push=self._push(pushed, rounding, probed=extent > 0),
            carry=signed_rank(epsilon * extent - pushed, rounding),
            retained=1 - float(pushed.sum()) / (dot(epsilon, extent) or inf),
            norm=length(response),
            profile=partial(response_profile, response, probe, self._profile),
        )

    def _push(self, pushed: Floats, rounding: Floats, probed: NDArray[np.bool_]) -> float:
        """A deep network answers mostly in its last layers, so they get half of the say."""
        arrays = np.unique(self._array_of_block[probed])
        if len(arrays) <= _DEEP:
            return signed_rank(pushed, rounding)
        last = self._array_of_block >= arrays[-_LAST]
        return sum(signed_rank(pushed[part], rounding[part]) for part in (last, ~last)) / sqrt(2)

    def _sizes(self, update: Floats) -> Floats:
        sizes: Floats = np.maximum(self._weight_sizes, _UPDATE_FLOOR * self._mean_sizes(update))
        return sizes

    def _mean_sizes(self, vector: Floats) -> Floats:
        sizes = np.abs(vector)
        return np.array([sizes[span].mean(dtype=float) for span in self._spans])


def pushes_straight_back(probe: Floats, update: Floats, plus: Floats, minus: Floats) -> bool:
    """Whether the answer to a straight probe is beyond chance, yet does not wipe it out."""
    probed = np.flatnonzero(probe)
    direction, own, up, down = (v[probed].astype(float) for v in (probe, update, plus, minus))
    response, extent = (up - down) / 2, dot(direction, direction)
    pushed = -dot(response, direction)
    chance = length(response) * sqrt(extent / max(len(probed), 1))
    least = max(_CLEAR_CHANCES * chance, _CLEAR_SHARE * abs(dot(own, direction)))
    return least < pushed < (1 - TRACE) * extent


def signed_rank(values: Floats, floor: Floats) -> float:
    """Wilcoxon's z over the values larger than `floor`.

    If their signs are fair coins, P(z > t) <= exp(-t^2 / 2). Ranks keep the few large blocks of a
    last layer from outvoting the many small ones.
    """
    counted = values[np.abs(values) > floor]
    signs = np.sign(counted[np.argsort(np.abs(counted), kind="stable")])
    ranks = np.arange(1.0, len(signs) + 1)
    return dot(signs, ranks) / sqrt(dot(ranks, ranks)) if len(signs) else 0.0


def response_profile(response: Floats, probe: Floats, kind: Profile = "dwt") -> list[float]:
    profile = []
    for answer, question in zip(bands(unit(response), kind), bands(unit(probe), kind), strict=True):
        energy = dot(answer, answer)
        cosine = -dot(answer, question) / (sqrt(energy * dot(question, question)) or 1.0)
        profile += [cosine, energy, entropy(answer) / log(len(answer) + 1)]
    return profile


def _coins(count: int, key: tuple[object, ...]) -> NDArray[np.int_]:
    return np.where(np.frombuffer(derive_bytes(count, *key), np.uint8) & 1, 1, -1)


def _limits(like: Floats) -> tuple[float, float]:
    largest = float(np.finfo(like.dtype).max)
    return -largest, largest
