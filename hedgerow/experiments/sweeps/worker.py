"""A process that runs one cell after another, and so keeps its imports and its data."""

import logging
import os
import socket
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import redirect_stdout
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory

from hedgerow.errors import HedgerowError, NobodyAdmittedError
from hedgerow.experiments.dotted import Keys
from hedgerow.experiments.sweep_folder import Attempt, Status
from hedgerow.experiments.sweeps.parcels import Parcel, pack, unpack
from hedgerow.late import torch
from hedgerow.tasks.sources.base import log as data_log

Run = Callable[[Keys], None]


@dataclass(frozen=True)
class News:
    attempt: Attempt | None
    """None while the cell runs."""
    parcel: Parcel | None


class Worker:
    def __init__(self, run: Run, threads: int, environment: Mapping[str, str]) -> None:
        os.environ.update(environment)
        self._run = run
        # The cell has a thread of its own, so that its folder can be sent home meanwhile.
        self._thread = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(threads,))
        self._attempt: Future[Attempt]
        self._scratch: TemporaryDirectory[str] | None = None

    def ready(self) -> None:
        """Answers once the process has started."""

    def begin(self, keys: Keys, folder: Path | Parcel, patience: float) -> News:
        """Run a cell in its folder, or, on a machine that may not see that, in a copy."""
        if not isinstance(folder, Path):
            self._scratch = TemporaryDirectory(prefix="hedgerow-")
            folder = unpack(folder, Path(self._scratch.name, "cell"))
        self._attempt = self._thread.submit(self._try, keys, folder)
        return self.news(patience)

    def news(self, patience: float) -> News:
        """Answer when the cell ends, or after `patience` seconds."""
        ended = wait([self._attempt], patience).done
        parcel = pack(Path(self._scratch.name, "cell")) if self._scratch else None
        if ended and self._scratch:
            self._scratch.cleanup()
        return News(self._attempt.result() if ended else None, parcel)

    def _try(self, keys: Keys, folder: Path) -> Attempt:
        began, cpu_began = time.perf_counter(), time.process_time()
        status: Status = "completed"
        cause, heard = None, BufferingHandler(sys.maxsize)
        heard.setLevel(logging.WARNING)
        data_log.addHandler(heard)
        try:
            with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
                self._run(keys | {"out": str(folder), "resume": True})
        except NobodyAdmittedError as error:
            status, cause = "stalled", str(error)
        except (HedgerowError, OSError) as error:
            status, cause = "failed", str(error)
        except (Exception, SystemExit) as error:
            status, cause = "failed", repr(error)
        seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_began
        data_log.removeHandler(heard)
        warnings = tuple(record.getMessage() for record in heard.buffer)
        worker = f"{socket.gethostname()}:{os.getpid()}"
        return Attempt(status, cause, worker, seconds, cpu_seconds, warnings)
