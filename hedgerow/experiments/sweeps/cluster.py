"""Starts a private Ray on this machine, or joins a cluster, and shares out what it has."""

import logging
import os
import secrets
import site
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil, floor
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch
from urllib.parse import urlsplit

from hedgerow.errors import HedgerowError
from hedgerow.experiments.stopping import on_stop, raise_stop
from hedgerow.late import torch

MAX_WORKERS = 4096
_LOOPBACK = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # at 0, it holds Ray to loopback on any system
_CONNECT_SECONDS = 10
_GPU_STEP = 10_000  # Ray counts a resource in ten-thousandths


@dataclass(frozen=True)
class Placement:
    """Where the user wants the cells to run."""

    workers: int | None = None
    gpu_share: float | None = None
    address: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and not 1 <= self.workers <= MAX_WORKERS:
            raise HedgerowError(f"--workers must lie from 1 to {MAX_WORKERS}")
        if self.gpu_share is not None and not 0.01 <= self.gpu_share <= 1:
            raise HedgerowError("--gpu-share must lie from 0.01 to 1")

    def divide(self, resources: Mapping[str, float], wants_gpu: bool) -> tuple[int, float]:
        """Return the number of workers, and the share of a GPU that each takes."""
        cores = max(1, int(resources.get("CPU", 0)))  # a cluster that scales up may have none yet
        gpus = int(resources.get("GPU", 0)) if wants_gpu else 0
        if not gpus:
            if self.gpu_share:
                cause = "Ray has no GPU" if wants_gpu else "the cells have device = 'cpu'"
                raise HedgerowError(f"--gpu-share is set, but {cause}")
            return self.workers or cores, 0.0
        share = self.gpu_share or 1 / ceil((self.workers or 1) / gpus)
        share = floor(share * _GPU_STEP) / _GPU_STEP
        return self.workers or min(cores, gpus * floor(1 / share)), share


@contextmanager
def connected(placement: Placement) -> Iterator[None]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")  # silences a warning
    # Ray's socket paths lie in here, and must be short.
    with TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as scratch:
        try:
            if placement.address:
                _join(placement.address)
            else:
                _start(placement.workers, scratch)
            with on_stop(raise_stop):  # in place of Ray's own handler
                yield
        finally:
            if ray := sys.modules.get("ray"):
                ray.shutdown()


def unobtrusive(home: str) -> dict[str, str]:
    """Return an environment in which Ray's daemons contact nobody and listen on loopback only."""
    # Even without usage statistics, Ray asks the cloud metadata address unless this file answers.
    Path(home, "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    return {
        "HOME": home,
        "PYTHONUSERBASE": site.getuserbase(),  # it would move with the home folder
        "RAY_TMPDIR": home,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # Ray would put the cells behind every other program
        _LOOPBACK: "0",
    }


def _start(workers: int | None, scratch: str) -> None:
    if "ray" in sys.modules and os.environ.get(_LOOPBACK) != "0":
        raise HedgerowError(f"Ray is already imported: set {_LOOPBACK}=0 to keep it on loopback")
    # Ray reads these once, on import. Without a token, any user of this machine could send it code.
    os.environ.update({_LOOPBACK: "0", "RAY_AUTH_MODE": "token"})
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex())
    import ray

    try:
        with patch.dict(os.environ, unobtrusive(scratch)):
            ray.init(
                "local",
                num_cpus=workers,
                num_gpus=torch.cuda.device_count(),
                include_dashboard=False,
                object_store_memory=2**27,  # cells write to their folders, and send next to nothing
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
    except Exception as error:  # on an overloaded machine it gives up after 30 s, with just that
        raise HedgerowError(f"Ray did not start: {error}") from error


def _join(address: str) -> None:
    try:
        if address != "auto":  # Ray would try for many minutes
            place = urlsplit(address if "://" in address else f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("expected HOST:PORT, ray://HOST:PORT or auto")
            socket.create_connection((place.hostname, place.port), _CONNECT_SECONDS).close()
        import ray

        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:  # Ray raises many kinds, for a version or a token that differs
        raise HedgerowError(f"cannot join the Ray cluster at {address}: {error}") from error
