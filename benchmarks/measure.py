"""Time and peak memory of a call."""

import gc
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median, quantiles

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


def settle() -> None:
    """Wait for idle BLAS and OpenMP threads to stop spinning, at the next contender's cost."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.005)
        if time.process_time() - used < 0.001:
            return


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
