"""Runs independent pieces of work one to a core, which beats splitting each across cores."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, TypeVar

from hedgerow.late import torch

Piece = TypeVar("Piece")
Result = TypeVar("Result")


def on_each_core(
    work: Callable[[Piece], Result], pieces: Sequence[Piece], device: torch.device
) -> Iterator[Result]:
    """Yield results in order. A GPU is parallel by itself, and takes the pieces in turn."""
    cores = torch.get_num_threads()  # one inside a worker, so that nested calls cannot deadlock
    spread = device.type == "cpu" and cores > 1 and len(pieces) > 1
    if spread and torch.is_inference_mode_enabled():  # outside it, its tensors cannot be written to
        work = torch.inference_mode()(work)
    return (_workers(cores, os.getpid()).map if spread else map)(work, pieces)


def serial_blas() -> AbstractContextManager[object]:
    """For work that calls NumPy's BLAS, whose own threads would compete with ours and torch's."""
    return _blas().limit(limits=1) if torch.get_num_threads() > 1 else nullcontext()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(internal_api="openblas")


@cache
def _workers(cores: int, process: int) -> ThreadPoolExecutor:
    """Keyed on the process, since threads do not survive a fork."""
    pool, all_started = ThreadPoolExecutor(cores), threading.Barrier(cores)

    def confine(_: int) -> None:
        torch.get_num_threads()  # torch sets each thread's count at its first use
        torch.set_num_threads(1)
        all_started.wait()

    list(pool.map(confine, range(cores)))
    torch.set_num_threads(cores)  # the workers also changed what new threads start with
    return pool
