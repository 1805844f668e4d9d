"""The device that `device` names. Nothing falls to the CPU without a word."""

from __future__ import annotations

import os
import sys
from functools import cache
from pathlib import Path

from hedgerow.errors import HedgerowError
from hedgerow.late import torch

_DRIVER = Path("/dev/nvidiactl")


def find_device(name: str) -> torch.device:
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        if _DRIVER.exists() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
            _note_unusable_gpu()
        return torch.device("cpu")
    if not is_usable(name):
        raise HedgerowError(
            f"device = {name!r}, but torch {torch.__version__} cannot use it: it sees "
            f"{torch.cuda.device_count()} GPUs, and CUDA_VISIBLE_DEVICES is "
            f"{os.environ.get('CUDA_VISIBLE_DEVICES')!r}"
        )
    return torch.device(name)


def is_usable(name: str) -> bool:
    device = torch.device(name)
    # Devices are counted without starting CUDA, so an old driver shows only in `is_available`.
    return device.type == "cpu" or (
        torch.cuda.is_available() and (device.index or 0) < torch.cuda.device_count()
    )


@cache
def _note_unusable_gpu() -> None:
    print(
        f"note: this machine has an NVIDIA driver, but torch {torch.__version__} finds no GPU, so "
        'it runs on the CPU. Install a torch built for that driver, or set device = "cpu"',
        file=sys.stderr,
    )
