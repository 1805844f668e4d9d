"""The device that `device` names. Nothing falls to the CPU without a word."""

import os
import sys
from functools import cache
from pathlib import Path

import torch

from hedgerow.errors import HedgerowError

_DRIVER = Path("/dev/nvidiactl")


def find_device(name: str) -> torch.device:
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        if _DRIVER.exists() and not gpus_are_hidden():
            _note_unusable_gpu()
        return torch.device("cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise HedgerowError(
            f"device = {name!r}, but torch {torch.__version__} sees {torch.cuda.device_count()} "
            f"GPUs, with CUDA_VISIBLE_DEVICES = {os.environ.get('CUDA_VISIBLE_DEVICES')!r}"
        )
    return device


def gpus_are_hidden() -> bool:
    """Ray hides them in this way from a ClientApp that was given no share of one."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


@cache
def _note_unusable_gpu() -> None:
    print(
        f"note: this machine has an NVIDIA driver, but torch {torch.__version__} finds no GPU, so "
        'it runs on the CPU. Install a torch built for that driver, or set device = "cpu"',
        file=sys.stderr,
    )
