"""Bounds how far each neighbour moves a gossiping node, in one round and over many.

On skewed data honest neighbours pull steadily too, so a bound on length alone leaves an attacker
as much force. But gradients keep to the few input directions in which the data varies most. There
the loss is steep, and a steady force does little harm. Elsewhere little resists a force, and
honest neighbours exert little. So pulls are measured twice: plainly, and in those rare directions.
"""

from collections.abc import Sequence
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

    `moves` come from `probed_moves` and are finite, `others` are the neighbours kept, and `past` is
    the fading sum of what was let in before.
    """
    past, counted = _MEMORY * past, others.clone()
    counted[:, 0] = True
    # (This round, the sum) x (plain, rare) x receivers x places. With the places last, operations
    # on these small tables are vectorised.
    along, before, square = moves.new_zeros(3, 2, 2, *others.shape)
    along[1] = linalg.vecdot(past, moves).permute(2, 0, 1).where(counted, 0.0)
    before[1] = linalg.vector_norm(past, dim=3).square_().permute(2, 0, 1)
    square[:] = linalg.vector_norm(moves, dim=3).square_().permute(2, 0, 1).where(counted, 0.0)
    limits = _limits((before + 2 * along + square).clamp_(min=0).sqrt_(), others, tolerance)
    # The root of |past + share * move| = limit. A sum that is already past it may only shrink.
    room = (limits.square() - before).clamp_(min=0)
    shares = ((along.square() + square * room).sqrt_() - along) / square
    shares = shares.nan_to_num_(1.0).clamp_(0, 1).amin(dim=(0, 1))
    shares[:, 0] = 1
    return shares, past.addcmul_((shares * counted)[..., None, None], moves)


def _limits(lengths: Tensor, others: Tensor, tolerance: Tensor) -> Tensor:
    """A neighbour with hard data may pull harder, and its rare part may grow in proportion."""
    sparseness = (_DENSE / others.sum(dim=1, keepdim=True)).clamp(1, _DENSE)
    # Attackers could lower the median by standing still, but not the node's own motion.
    usual = lower_median(lengths, others).maximum(sparseness**2 * lengths[..., :1])
    (plain, rare), (usual_plain, usual_rare) = lengths.unbind(1), usual.unbind(1)
    longest = tolerance * sparseness**2 * usual_plain
    rare_share = lower_median(rare / plain, others).maximum(_LEAST_RARE_SHARE * sparseness**3)
    rarest = usual_rare.maximum(rare_share * plain.minimum(longest))
    for row, slack in zip(rarest, _RARE_SLACK, strict=True):
        row *= slack
    return torch.stack([longest.expand_as(rarest), rarest], dim=1)


def probed_moves(
    pulls: Sequence[Tensor], shrink: Tensor, own_step: Tensor, context: Context
) -> tuple[Tensor, Tensor]:
    """Return receivers x places x 2 x numbers, and the new probes.

    A move is where a model lies from the node's before its step, so all are measured alike.
    """
    shapes = [
        (slot.shape[0], slot.size // slot.shape[0]) if len(slot.shape) > 1 else (1, slot.size)
        for slot in context.layout.spans
    ]
    outputs, inputs = ([shape[side] for shape in shapes] for side in (0, 1))
    generator = torch_generator(context.secret, "probes", context.round)
    fresh = torch.randn(sum(inputs), 2 * _PROBES, generator=generator).to(own_step)
    if "probes" in context.state:
        probes = fresh.mul_(sqrt(_RENEWAL)).add(context.state["probes"], alpha=sqrt(1 - _RENEWAL))
    else:
        probes = fresh.repeat(len(own_step), 1, 1)

    moves = own_step.new_empty(*shrink.shape, 2, sum(outputs), _PROBES)
    for shape, pull, span, probe, into in zip(
        shapes,
        pulls,
        context.layout.spans.values(),
        probes.split(inputs, 1),
        moves.transpose(2, 3).split(outputs, 2),
        strict=True,
    ):
        step, kinds = own_step[:, span].view(-1, *shape), (len(pull), -1, shape[0], 2, _PROBES)
        # Measured first, since the rare probes are about to be made blind to this very step.
        own = step.bmm(probe)
        _blind(probe, step, own, context.round)
        pulled = pull.view(len(pull), -1, shape[1]).bmm(probe).view(kinds)
        stepped = step.bmm(probe).view(kinds)
        torch.addcmul(stepped, pulled, shrink[..., None, None, None], out=into)
        into[:, :1] = own.view(kinds)
    return moves.flatten(3), probes


def _blind(probes: Tensor, step: Tensor, products: Tensor, turn: int) -> None:
    """Take from the rare probes what lies in the span of a step's rows, which are sums of inputs.

    `products` are those of the step with the probes.
    """
    stride = -(-step.shape[1] // _ROWS)
    rows, products = step[:, turn % stride :: stride], products[:, turn % stride :: stride]
    norms = linalg.vector_norm(rows, dim=(1, 2), keepdim=True)
    rows, products = ((part / norms).nan_to_num_(0.0, 0.0, 0.0) for part in (rows, products))
    products[..., :_PROBES] = 0  # the plain probes stay as they are
    gram = rows.bmm(rows.mT)
    gram.diagonal(dim1=1, dim2=2).add_(_RIDGE)
    probes -= rows.mT.bmm(linalg.solve_ex(gram, products).result)
