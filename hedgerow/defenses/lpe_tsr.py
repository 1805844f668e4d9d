"""LPE-TSR with guards, since local accuracy is blind to scale and to the classes a node lacks."""

from functools import reduce
from math import sqrt

from pydantic import Field, PositiveFloat, PositiveInt

from hedgerow.defenses.allowance import allowances, probed_moves
from hedgerow.defenses.base import Context, Local, Outcome
from hedgerow.defenses.geometry import shrinkage
from hedgerow.defenses.inbox import Inbox
from hedgerow.defenses.lpe_tsr_paper import LocalEvaluation
from hedgerow.defenses.peer import (
    joint_norms,
    layers_of,
    lower_median,
    neighbours,
    own_models,
    pull_towards,
)
from hedgerow.late import Tensor, functional, linalg, torch

# In distances to the nearest or median neighbour, and in own steps, which nobody else sets.
# They are wide because an honest neighbour that is once cut off drifts away for good.
_FAR_NEAREST, _FAR_STEPS = 3.0, 30.0
_CLIP_MEDIANS, _CLIP_STEPS = 2.0, (10.0, 20.0)
# As a share of the model's norm. A node that fits its own data barely steps, yet must follow.
_SMALLEST_STEP = 0.003
# Limits on the moving means of `_leanings`.
_RESCALING, _ECHO = 0.05, 0.25
_NORM_SLACK = 0.03
# Over the squared degree. Along a chain of honest nodes, norms differ steadily.
_SPARSE_RESCALING = 1.6
# Any wider, and a flipped model could hold a node near zero without being refused.
_WIDEST = 0.5
# A weight fades to this share as its echo nears the limit, so hovering below it gains nothing.
_LEAST_DAMPING = 0.02
_SCORE_MARGIN = 0.5
# Tolerance falls to 1 with this power of the local accuracy, since a node that is being harmed
# steps farther, and so would widen its own limits.
_CONFIDENCE = 4
# How much of a moving mean each round replaces.
_STEP_RATE, _LEANING_RATE = 0.1, 0.05


class LpeTsr(LocalEvaluation):
    """Weighs neighbours by local accuracy, refuses crude pulls, and rations the rest."""

    name = "lpe-tsr"
    samples: PositiveInt = 32
    temperature: PositiveFloat = 1.0
    tolerance: float = Field(2.0, ge=1, le=1e6)
    """How many times as hard as the median neighbour another may pull, while models score well."""

    def mix(self, inbox: Inbox, context: Context, local: Local) -> Outcome:
        state, others, own = context.state, neighbours(inbox), own_models(inbox)
        layers, spans = layers_of(inbox, context.layout), context.layout.spans.values()
        scores = local.score(layers, "accuracy", self.samples, self.sample_fraction)
        pulls = [layer.sub_(own[:, None, span]) for layer, span in zip(layers, spans, strict=True)]
        distances, size = joint_norms(pulls), linalg.vector_norm(own, dim=1, keepdim=True)

        own_step = own - context.reference
        length = linalg.vector_norm(own_step, dim=1, keepdim=True).maximum(_SMALLEST_STEP * size)
        step = state.get("step", length).lerp(length, _STEP_RATE)
        median = lower_median(distances, others)
        nearest = distances.masked_fill(~others, torch.inf).amin(dim=1, keepdim=True)
        far = (distances > (_FAR_NEAREST * nearest).maximum(_FAR_STEPS * step)) | distances.isinf()
        radius = (_CLIP_MEDIANS * median).clamp(_CLIP_STEPS[0] * step, _CLIP_STEPS[1] * step)

        latest = _leanings(pulls, distances, own, own_step, inbox.heard & ~far)
        rate = max(_LEANING_RATE, 1 / (context.round + 1))  # at first, a plain mean
        leaning = state.get("leaning", torch.zeros_like(latest)).lerp(latest, rate)
        rescaling, echo = _suspicions(leaning, distances / size, others, own.shape[1])
        # Some neighbour is honest, so the least suspect is never refused for its leaning.
        suspicion = rescaling.maximum(echo).masked_fill(~others | far, torch.inf)
        limit = suspicion.amin(dim=1, keepdim=True).clamp(min=1)
        rescales, echoes = rescaling > limit, echo > limit

        plausible = inbox.heard & ~(far | rescales | echoes)
        poor = scores < lower_median(scores, plausible).minimum(scores[:, :1]) - _SCORE_MARGIN
        kept = plausible & ~poor
        kept[:, 0] = True
        shrink = shrinkage(distances, radius)
        moves, probes = probed_moves(pulls, shrink, own_step, context)
        tolerance = 1 + (self.tolerance - 1) * lower_median(scores, kept) ** _CONFIDENCE
        allowed, moved = allowances(
            moves.div_(step[..., None, None]).nan_to_num_(0.0, 0.0, 0.0),
            kept & others,
            tolerance,
            state["moved"] if "moved" in state else torch.zeros_like(moves),
        )
        damping = (1 - echo).clamp(_LEAST_DAMPING, 1)
        weights = inbox.weights * self.softmax(scores, kept) * allowed * damping
        return Outcome(
            pull_towards(inbox, shrink * weights / weights.sum(dim=1, keepdim=True)),
            refused={
                "far from the node's own model": far,
                "steadily shrinks or swells the node's model": rescales,
                "steadily pushes the node away from the others": echoes,
                "scores poorly on the node's data": poor,
            },
            state={"step": step, "leaning": leaning, "probes": probes, "moved": moved},
        )


def _suspicions(
    leaning: Tensor, apart: Tensor, others: Tensor, dimensions: int
) -> tuple[Tensor, Tensor]:
    """Each neighbour's rescaling and echo, as shares of their limits."""
    # Honest pulls lie along an axis by chance in few dimensions, and change a model's norm where
    # models are still far apart.
    chance, apart = 2 / sqrt(dimensions), apart.nan_to_num(1.0)
    sparse = _SPARSE_RESCALING / others.sum(dim=1, keepdim=True).square()
    widening = (apart / 2 + sparse).clamp(max=_WIDEST)
    return (
        others * leaning[:, 0].abs() / (_RESCALING + chance + widening),
        others * leaning[:, 1] / (_ECHO + chance),
    )


def _leanings(
    pulls: list[Tensor], distances: Tensor, own: Tensor, own_step: Tensor, near: Tensor
) -> Tensor:
    """Receivers x 2 x places: how much of a pull changes the norm, and echoes the own step.

    A steady pull in any fixed direction turns the model that way, and so comes to swell it.
    Honest neighbours did not take the node's latest step, so their pulls oppose that step.
    """
    axes = torch.stack([own, functional.normalize(own_step, dim=1)], dim=1)
    parts = axes.split([pull.shape[2] for pull in pulls], dim=2)
    radial, echo = reduce(torch.add, map(torch.bmm, parts, (pull.mT for pull in pulls))).unbind(1)
    norms = (
        (own.square().sum(dim=1, keepdim=True) + 2 * radial + distances.square())
        .sqrt()
        .nan_to_num(0.0)
    )
    along = torch.stack([norms - _fair_norm(norms, distances, near), echo], dim=1)
    return (along / distances[:, None]).nan_to_num(0.0, 0.0, 0.0).clamp(-1, 1)


def _fair_norm(norms: Tensor, distances: Tensor, near: Tensor) -> Tensor:
    """The median norm, so that a node which is itself the odd one blames nobody.

    Attackers may outnumber a node's honest neighbours, so it is held between the node's own norm
    and that of the neighbour most like it.
    """
    gaps = (norms - norms[:, :1]).abs().masked_fill(~near, torch.inf)
    gaps[:, 0] = torch.inf
    likest = gaps.argmin(dim=1, keepdim=True)
    ends, slack = (
        norms.gather(1, torch.cat([0 * likest, likest], dim=1)),
        _NORM_SLACK * distances.gather(1, likest),
    )
    return lower_median(norms, near).clamp(
        ends.amin(1, keepdim=True) - slack, ends.amax(1, keepdim=True) + slack
    )
