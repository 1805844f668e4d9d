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

from hedgerow.layout import Arrays

ClientSide = (
    DifferentialPrivacyClientSideFixedClipping | DifferentialPrivacyClientSideAdaptiveClipping
)
Private = (
    ClientSide
    | DifferentialPrivacyServerSideFixedClipping
    | DifferentialPrivacyServerSideAdaptiveClipping
)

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


def with_nonzero_update(model: Arrays, sent: Arrays) -> dict[str, NDArray[Any]]:
    """Nudge one weight by a rounding error if need be: Flower divides by each update's norm."""
    name = max(sent, key=lambda name: sent[name].size)
    array, start = model[name].copy(), sent[name].flat[0]
    nudge = max(abs(np.spacing(start)), 2 * np.sqrt(np.finfo(array.dtype).tiny))
    if np.abs(array - sent[name]).max() < nudge:
        array.flat[0] = start + nudge
    return {**model, name: array}
