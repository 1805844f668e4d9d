"""What Hedgerow knows of Flower's differential-privacy wrappers."""

import inspect
from traceback import walk_stack
from typing import Any

import numpy as np
from flwr.serverapp.strategy import (
    DifferentialPrivacyClientSideAdaptiveClipping,
    DifferentialPrivacyClientSideFixedClipping,
    DifferentialPrivacyServerSideAdaptiveClipping,
    DifferentialPrivacyServerSideFixedClipping,
    FedAvg,
    Strategy,
)
from numpy.typing import NDArray

from hedgerow.defenses import Inbox
from hedgerow.defenses.geometry import shrinkage
from hedgerow.layout import Arrays
from hedgerow.strategies.exchange import Harvest
from hedgerow.strategies.round import Round

ClientSide = (
    DifferentialPrivacyClientSideFixedClipping | DifferentialPrivacyClientSideAdaptiveClipping
)
Private = (
    ClientSide
    | DifferentialPrivacyServerSideFixedClipping
    | DifferentialPrivacyServerSideAdaptiveClipping
)

NORM_BIT = "norm_bit"
"""The metric in which a client tells the adaptive wrapper whether it clipped."""

UNSOUND = (
    "Flower's differential-privacy wrappers size their noise for a plain mean. One client can move "
    "a robust rule much further, so around one they do not give the privacy that they state. "
    "Screened(wrapper(FedAvg())) does."
)


def called_by_privacy_wrapper() -> bool:
    """A wrapper's constructor does not touch the strategy, so its first call is the first sign."""
    frames = walk_stack(inspect.currentframe())
    return any(isinstance(frame.f_locals.get("self"), Private) for frame, _ in frames)


def averages(strategy: Strategy) -> bool:
    """Whether a strategy returns the plain mean, which is the test of Flower's own accountant."""
    return type(strategy).aggregate_train is FedAvg.aggregate_train


def bounded_models(
    wrapper: Private, now: Round, crop: Harvest
) -> dict[int, dict[str, NDArray[Any]]]:
    """Return a model for everyone asked, with a zero update for those dropped.

    Clients that should clip their own updates are not trusted to have done so.
    """
    updates, start = crop.updates, now.layout.flatten(now.model)
    if isinstance(wrapper, ClientSide):
        updates = updates * shrinkage(Inbox.at_server(updates).norms(), wrapper.clipping_norm)[
            :, None
        ].to(updates)
    vectors = dict.fromkeys(crop.dropped, start) | dict(
        zip(crop.replies, start + updates.numpy(), strict=True)
    )
    return {
        n: _with_nonzero_update(now.layout.unflatten(v, now.model), now.model)
        for n, v in vectors.items()
    }


def _with_nonzero_update(model: Arrays, sent: Arrays) -> dict[str, NDArray[Any]]:
    """Nudge one weight by a rounding error if need be: Flower divides by each update's norm."""
    name = max(sent, key=lambda name: sent[name].size)
    array, start = model[name].copy(), sent[name].flat[0]
    nudge = max(abs(np.spacing(start)), 2 * np.sqrt(np.finfo(array.dtype).tiny))
    if np.abs(array - sent[name]).max() < nudge:
        array.flat[0] = start + nudge
    return {**model, name: array}
