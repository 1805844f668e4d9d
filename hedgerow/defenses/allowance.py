"""Bounds how far each neighbour moves a gossiping node, in one round and over many.

On skewed data honest neighbours pull steadily too, so a bound on length alone leaves an attacker
as much force. But gradients keep to the few input directions in which the data varies most. There
the loss is steep, and a steady force does little harm. Elsewhere little resists a force, and
honest neighbours exert little. So pulls are measured twice: plainly, and in those rare directions.
"""

from math import sqrt

from hedgerow.defenses.base import Context
from hedgerow.defenses.peer import lower_median
from hedgerow.late import Tensor, linalg, torch
from hedgerow.seeds import torch_generator

# Each layer's pull is multiplied by so many random inputs of either kind, plain and rare.
_PROBES = 8
# The variance of a probe that each round draws afresh, so that no blind spot lasts.
_RENEWAL = 0.001
# So many rows of a layer's step are taken out of its rare probes, less what is below the ridge.
_ROWS, _RIDGE = 16, 0.01
_MEMORY = 0.98
# How far a pull's rare part may exceed the median neighbour's: in this round, and in the sum.
_RARE_SLACK = (1.5, 1.2)
# Neighbours with the node's own data have almost no rare part, and must not shut out the others.
_LEAST_RARE_SHARE = 0.05
# A node with fewer neighbours may be the only bridge between unlike parts of the graph.
_DENSE = 5


def allowances(
    moves: Tensor, others: Tensor, tolerance: Tensor, past: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the largest share of each place's weight that stays within bounds, and the new sums.

    `moves` come from `probed_moves`, `others` are the neighbours kept, and `past` is the fading sum
    of what was let in before.
    """
    past, counted = _MEMORY * past, others.clone()
    counted[:, 0] = True
    moves = moves.nan_to_num(0.0, 0.0, 0.0) * counted[..., None, None]
    # Receivers x places x (this round, the sum) x (plain, rare).
    along, before = (
        torch.stack([torch.zeros_like(product), product], dim=2)
        for product in ((past * moves).sum(dim=3), past.square().sum(dim=3))
    )
    square = moves.square().sum(dim=3)[:, :, None]
    limits = _limits((before + 2 * along + square).clamp(min=0).sqrt(), others, tolerance)
    # The root of |past + share * move| = limit. A sum that is already past it may only shrink.
    room = (limits.square() - before).clamp(min=0)
    shares = ((along.square() + square * room).sqrt() - along) / square
    shares = shares.nan_to_num(1.0).clamp(0, 1).amin(dim=(2, 3))
    shares[:, 0] = 1
    return shares, past + shares[..., None, None] * moves


def _limits(lengths: Tensor, others: Tensor, tolerance: Tensor) -> Tensor:
    """A neighbour with hard data may pull harder, and its rare part may grow in proportion."""
    others = others[..., None, None]
    sparseness = (_DENSE / others.sum(dim=1, keepdim=True)).clamp(1, _DENSE)
    # Attackers could lower the median by standing still, but not the node's own motion.
    usual = lower_median(lengths, others).maximum(sparseness**2 * lengths[:, :1])
    (plain, rare), (usual_plain, usual_rare) = lengths.split(1, dim=3), usual.split(1, dim=3)
    longest = tolerance[..., None, None] * sparseness**2 * usual_plain
    rare_share = lower_median(rare / plain, others).maximum(_LEAST_RARE_SHARE * sparseness**3)
    rarest = usual_rare.maximum(rare_share * plain.minimum(longest))
    slack = lengths.new_tensor(_RARE_SLACK)[:, None]
    return torch.cat([longest.expand_as(rarest), slack * rarest], dim=3)


def probed_moves(
    pulls: Tensor, shrink: Tensor, own_step: Tensor, context: Context
) -> tuple[Tensor, Tensor]:
    """Return receivers x places x 2 x numbers, and the new probes.

    A move is where a model lies from the node's before its step, so all are measured alike.
    """
    shapes = [
        (slot.shape[0], slot.size // slot.shape[0]) if len(slot.shape) > 1 else (1, slot.size)
        for slot in context.layout.spans
    ]
    sizes, inputs = [rows * columns for rows, columns in shapes], [shape[1] for shape in shapes]
    generator = torch_generator(context.secret, "probes", context.round)
    fresh = torch.randn(sum(inputs), 2 * _PROBES, generator=generator).to(pulls)
    probes = fresh.repeat(len(pulls), 1, 1)
    if "probes" in context.state:
        probes.mul_(sqrt(_RENEWAL)).add_(context.state["probes"], alpha=sqrt(1 - _RENEWAL))

    layers = []
    for shape, pull, flat, probe in zip(
        shapes,
        pulls.split(sizes, 2),
        own_step.split(sizes, 1),
        probes.split(inputs, 1),
        strict=True,
    ):
        step = flat.unflatten(1, shape)
        # Measured first, since the rare probes are about to be made blind to this very step.
        own = step @ probe
        probe[..., _PROBES:] -= _spanned(step, probe[..., _PROBES:], context.round)
        moves = (pull.reshape(len(pull), -1, shape[1]) @ probe).unflatten(1, (-1, shape[0]))
        moves = moves * shrink[..., None, None] + (step @ probe)[:, None]
        moves[:, 0] = own
        layers.append(moves)
    return torch.cat(layers, dim=2).unflatten(3, (2, -1)).transpose(2, 3).flatten(3), probes


def _spanned(step: Tensor, probes: Tensor, turn: int) -> Tensor:
    """The part of the probes that lies in the span of a step's rows, which are sums of inputs."""
    stride = -(-step.shape[1] // _ROWS)
    rows = step[:, turn % stride :: stride]
    rows = (rows / linalg.vector_norm(rows, dim=(1, 2), keepdim=True)).nan_to_num(0.0, 0.0, 0.0)
    gram = rows @ rows.mT
    gram.diagonal(dim1=1, dim2=2).add_(_RIDGE)
    spanned: Tensor = rows.mT @ linalg.solve_ex(gram, rows @ probes).result
    return spanned
