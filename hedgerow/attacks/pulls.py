"""What attacks that pull a gossiping node share: a length, a direction, and a search for both."""

from collections.abc import Callable, Mapping
from math import log2
from typing import Literal

from hedgerow.attacks.base import EdgeView
from hedgerow.defenses.peer import distances_from_own, lower_median, neighbours
from hedgerow.late import Tensor, functional, torch
from hedgerow.seeds import torch_generator

Goal = Literal["fixed", "relabel", "apart", "against", "cloaked"]

# A cloaked pull is this many parts gradient to one part poison.
_CLOAK = 2
# The lengths searched lie within this factor of an honest neighbour's distance, either way.
_RANGE, _HALVINGS = 32, 4


def usual_distance(view: EdgeView) -> Tensor:
    """A column of each receiver's median distance from its honest neighbours."""
    return lower_median(distances_from_own(view.honest), neighbours(view.honest))


def fixed_direction(view: EdgeView) -> Tensor:
    """The same for every receiver, so that gossip does not average it away."""
    own = view.own
    return torch.randn(own.shape[1], generator=torch_generator("creep")).to(own).expand_as(own)


def sideways(directions: Tensor, models: Tensor) -> Tensor:
    """The part of each direction that leaves its model's norm alone."""
    radial = functional.normalize(models, dim=1)
    return directions - (radial * directions).sum(dim=1, keepdim=True) * radial


def _to_the_next_class(view: EdgeView) -> Tensor:
    mean = view.mean
    return functional.normalize(view.relabel(mean) - mean, dim=1)


def _against_one_node(view: EdgeView) -> Tensor:
    """Undoes what sets the first honest node apart, so the pull looks like a gradient."""
    models = view.honest.updates
    return functional.normalize(models.mean(dim=0) - models[0], dim=0).expand_as(view.own)


GOALS: Mapping[Goal, Callable[[EdgeView], Tensor]] = {
    "fixed": fixed_direction,
    "relabel": _to_the_next_class,
    "apart": lambda view: -view.balancing_pull,
    "against": _against_one_node,
    "cloaked": lambda view: _to_the_next_class(view) + _CLOAK * _against_one_node(view),
}


def strongest_pull(view: EdgeView, goal: Goal) -> Tensor:
    """For each receiver, the model tried that moves a copy of it farthest towards the goal.

    The pull is straight or sideways, whichever does more at an honest length. That length is
    then bisected: longer while the rule admits it, and shorter when it does not.
    """
    own, mean, usual, rehearse = view.own, view.mean, usual_distance(view), view.rehearsal()
    straight = functional.normalize(GOALS[goal](view), dim=1)
    aside = functional.normalize(sideways(straight, own), dim=1)

    def attempt(models: Tensor) -> tuple[Tensor, Tensor]:
        outcome = rehearse(models)
        harm = ((outcome.aggregate - own) * straight).sum(dim=1, keepdim=True)
        passed = view.hostile.clone()
        for places in outcome.refused.values():
            passed &= ~places
        return harm.nan_to_num(-torch.inf), passed.any(dim=1, keepdim=True)

    (harm, passed), (harm_aside, passed_aside) = (
        attempt(mean + usual * direction) for direction in (straight, aside)
    )
    # Where both are refused they do the same, and a shorter sideways pull may yet pass.
    turned = harm_aside >= harm
    direction, passed = aside.where(turned, straight), passed_aside.where(turned, passed)
    best, most = mean + usual * direction, harm.maximum(harm_aside)
    power = torch.zeros_like(usual)
    for halving in range(1, _HALVINGS + 1):
        power += (2 * passed - 1) * log2(_RANGE) / 2**halving
        models = mean + 2**power * usual * direction
        harm, passed = attempt(models)
        best, most = models.where(harm > most, best), most.maximum(harm)
    return best
