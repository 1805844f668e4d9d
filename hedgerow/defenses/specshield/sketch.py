"""Compares updates in a view where skewed data no longer hides what clients agree on.

A layer's update is a sum of outer products of errors and inputs. Most of what sets honest clients
apart lies along the few largest directions of the inputs, so those are flattened. The input side
alone, whatever the labels were, also shows whether two clients hold the same kind of data.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import sqrt

from hedgerow.defenses.geometry import cosines
from hedgerow.late import Tensor, functional, torch
from hedgerow.layout import Layout

_NEURONS, _FEWEST_NEURONS = 24, 4
_DIRECTIONS, _FLATTENED = 24, 10
_MILD_SKEW = 0.5  # how much overlap varies at Dirichlet 0.5


@dataclass(frozen=True)
class Likeness:
    """Clients x clients, in float64 on the CPU."""

    agreement: Tensor
    """The cosine of two updates, in the flattened view."""
    overlap: Tensor
    """From 0 to 1: how alike the inputs are that they learned from."""
    substance: Tensor
    """For each client, the size of its update in that view, as a multiple of its norm."""

    @property
    def skew(self) -> float:
        """1 where clients hold much the same kinds of data, and more the more they differ."""
        pairs = self.overlap[~torch.eye(len(self.overlap), dtype=torch.bool)]
        variation = (pairs - pairs.mean()).square().mean().sqrt() / pairs.mean()
        return max(1.0, float(variation.nan_to_num(0.0, 0.0)) / _MILD_SKEW)


def sketch(
    updates: Tensor, scales: Tensor, rows: Tensor, layout: Layout, generator: torch.Generator
) -> list[Tensor]:
    """For each weight matrix, clients x a few random sums of its neurons x its inputs.

    `rows` picks the clients. Each update is multiplied by its entry in `scales`.
    """
    sketches = []
    for slot, span in layout.spans.items():
        if len(slot.shape) < 2 or slot.shape[0] < _FEWEST_NEURONS or not slot.size:
            continue
        neurons = slot.shape[0]
        draws = torch.randn(neurons, min(neurons, _NEURONS), generator=generator)
        mixing = torch.linalg.qr(draws).Q.T * sqrt(neurons / draws.shape[1])
        matrices = torch.unflatten(updates[:, span], 1, (neurons, -1))
        mixed = torch.bmm(scales[:, None, None].to(updates) * mixing.to(updates), matrices)
        sketches.append(
            mixed.index_select(0, rows.to(mixed.device)).float().nan_to_num_(0.0, 0.0, 0.0)
        )
    return [matrix for matrix in sketches if matrix.norm()]  # a frozen layer says nothing


def compare(sketches: list[Tensor], generator: torch.Generator) -> Likeness:
    flattened = [_flatten(matrix, generator) for matrix in sketches]
    vectors = torch.cat([matrix.flatten(1) for matrix in flattened], dim=1).double()
    inputs = torch.cat([(matrix.mT @ matrix).flatten(1) for matrix in flattened], dim=1)
    inputs = functional.normalize(inputs.double(), eps=1e-300)
    gram = (vectors @ vectors.T).cpu()
    return Likeness(cosines(gram), (inputs @ inputs.T).cpu(), gram.diagonal().sqrt())


def _flatten(matrix: Tensor, generator: torch.Generator) -> Tensor:
    """Keep the main directions of the inputs, with the largest cut down to one size."""
    pooled = matrix.flatten(end_dim=1)
    count = min(_DIRECTIONS, *pooled.shape)
    # Two power steps, as `torch.svd_lowrank` takes, but from the server's own generator.
    basis = torch.randn(pooled.shape[1], count, generator=generator).to(pooled)
    for _ in range(2):
        basis = torch.linalg.qr(pooled.T @ (pooled @ basis)).Q
    reduced = (pooled @ basis).double()
    energies, axes = torch.linalg.eigh(reduced.T @ reduced)
    level = energies[-min(_FLATTENED, -(-count // 2))].clamp(min=1e-4 * energies[-1])
    gains = (level / energies.maximum(level)).nan_to_num(0.0).sqrt()
    return torch.unflatten(reduced @ axes * gains, 0, matrix.shape[:2])
