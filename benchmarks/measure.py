"""Time and peak memory of a call, or of a command with everything that it starts."""

import gc
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median, quantiles

import psutil

from hedgerow.memory import return_freed_memory

MEGABYTE = 2**20


def milliseconds(seconds: Sequence[float]) -> str:
    """The median, and half the range between the quartiles if there are several times."""
    middle = 1000 * median(seconds)
    digits = (middle < 20) + (middle < 2)
    if len(seconds) == 1:
        return f"{middle:,.{digits}f}"
    low, _, high = quantiles(seconds, method="inclusive")
    return f"{middle:,.{digits}f} ± {500 * (high - low):.{digits}f}"


def extra_megabytes(work: Callable[[], object]) -> float:
    """The peak of this process's resident memory during `work`, beyond that before it. Linux only.

    Garbage is collected and the heap trimmed first, or `work` could fill freed pages unseen.
    """

    def peak() -> float:
        return int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    gc.collect()
    return_freed_memory()
    Path("/proc/self/clear_refs").write_text("5")  # the kernel's peak starts again from here
    before = peak()
    work()
    return peak() - before


def watch(
    command: list[str],
    environment: dict[str, str] | None = None,
    others: Callable[[], list[psutil.Process]] = list,
) -> tuple[float, float]:
    """Return seconds and the peak of summed resident megabytes, sampled four times a second."""
    began, peak = time.perf_counter(), 0
    with psutil.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while True:
            with suppress(psutil.Error):
                members = {member.pid: member for member in (process, *others())}
                peak = max(peak, sum(member.memory_info().rss for member in members.values()))
            with suppress(psutil.TimeoutExpired):
                if process.wait(0.25):
                    raise RuntimeError(f"{' '.join(command)} failed")
                return time.perf_counter() - began, peak / MEGABYTE
