"""Time and peak memory of a command, with everything that it starts."""

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

MEGABYTE = 2**20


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
