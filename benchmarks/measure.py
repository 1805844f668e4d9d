"""Time and peak memory of a call, or of a command with everything that it starts."""

import gc
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from hedgerow.memory import return_freed_memory

MEGABYTE = 2**20


def milliseconds(seconds: Sequence[float]) -> str:
    """The median, and half the range if there are several times."""
    middle, spread = 1000 * median(seconds), 500 * (max(seconds) - min(seconds))
    digits = 2 if middle < 1 else 1 if middle < 100 else 0
    return f"{middle:.{digits}f}" + (f" ± {spread:.{digits}f}" if len(seconds) > 1 else "")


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
