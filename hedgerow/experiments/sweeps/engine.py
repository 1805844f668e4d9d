"""Runs the cells that have no result yet, and records how each ends."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hedgerow.errors import HedgerowError, unknown
from hedgerow.experiments.dotted import Keys
from hedgerow.experiments.sweep_folder import RESULTS, Attempt, Cell, CellFolder
from hedgerow.experiments.sweeps.cluster import Placement, connected
from hedgerow.experiments.sweeps.parcels import pack, unpack
from hedgerow.experiments.sweeps.worker import News, Run, Worker
from hedgerow.late import torch
from hedgerow.settings import absolute
from hedgerow.tasks.datasets import DATASETS, OWN_DATA

NEWS_SECONDS = 30.0
"""How often a cluster's worker sends its cell's folder home."""


def read_copies(assignments: Iterable[str]) -> dict[str, str]:
    """Read each NAME=PATH, a local copy of a public data set."""
    copies = {}
    for text in assignments:
        name, _, path = text.partition("=")
        if not path:
            raise HedgerowError(f"--data takes NAME=PATH, not {text!r}")
        if name in OWN_DATA:
            raise HedgerowError(f"--data is for public data sets: give {name} as data.path")
        if name not in DATASETS:
            raise unknown("data set", name, DATASETS)
        copies[name] = str(absolute(path))
    return copies


def unfinished(out: Path, cells: Iterable[Cell]) -> list[Cell]:
    """Return one cell for each folder without a result, those of a data set together."""
    distinct = {cell.name: cell for cell in cells}.values()
    left = (cell for cell in distinct if CellFolder(out, cell.name).status not in RESULTS)
    return sorted(left, key=lambda cell: (cell.keys["data.name"], cell.keys.get("data.path", "")))


def run_cells(
    out: Path, cells: Sequence[Cell], run: Run, placement: Placement, copies: Mapping[str, str]
) -> Generator[Cell, None, None]:
    """Yield each cell when it has ended, and its folder says how."""
    if cells:
        with connected(placement):
            yield from _Crew(absolute(out), cells, run, placement, copies).work()


class _Crew:
    """Each worker has one call in flight, and is given a cell only once it has answered one."""

    def __init__(
        self,
        out: Path,
        cells: Sequence[Cell],
        run: Run,
        placement: Placement,
        copies: Mapping[str, str],
    ) -> None:
        import ray

        self._out, self._waiting, self._copies = out, deque(cells), copies
        self._is_local = placement.address is None
        wants_gpu = any(cell.keys["device"] != "cpu" for cell in cells)
        resources = ray.cluster_resources()
        workers, self._gpu_share = placement.divide(resources, wants_gpu)
        workers = min(workers, len(cells))
        self._kind = ray.remote(num_cpus=1, num_gpus=self._gpu_share)(Worker)
        self._arguments: tuple[Run, int, dict[str, str]] = (run, 1, {})
        if self._is_local:  # its workers share the cores, and get their home folder back
            threads = max(1, torch.get_num_threads() // workers)
            self._arguments = (run, threads, {"HOME": str(Path.home())})
        self._calls: dict[Any, tuple[Any, Cell | None]] = {}
        for _ in range(workers):
            self._hire()

    def work(self) -> Iterator[Cell]:
        import ray

        while self._waiting or any(cell for _, cell in self._calls.values()):
            [call], _ = ray.wait(list(self._calls))
            worker, cell = self._calls.pop(call)
            try:
                news: News | None = ray.get(call)
            except ray.exceptions.RayError as error:
                ray.kill(worker)
                self._bury(cell, error)
            else:
                if cell and news and not self._has_ended(cell, news):
                    self._calls[worker.news.remote(NEWS_SECONDS)] = worker, cell
                    continue
                if self._waiting:
                    self._assign(worker, self._waiting.popleft())
                else:
                    ray.kill(worker)
            if cell:
                yield cell

    def _hire(self) -> None:
        worker: Any = self._kind.remote(*self._arguments)
        self._calls[worker.ready.remote()] = worker, None

    def _assign(self, worker: Any, cell: Cell) -> None:
        folder = CellFolder(self._out, cell.name)
        folder.record(None)
        place = folder.path if self._is_local else pack(folder.path)
        if place is None:
            raise HedgerowError(f"the run in {folder.path} is still going")
        self._calls[worker.begin.remote(self._keys(cell), place, NEWS_SECONDS)] = worker, cell

    def _keys(self, cell: Cell) -> Keys:
        keys = dict(cell.keys)
        if copy := self._copies.get(keys["data.name"]):
            keys.setdefault("data.path", copy)
        if self._gpu_share and keys["device"] == "auto":
            keys["device"] = "cuda"  # a worker that cannot use its GPU must say so
        return keys

    def _has_ended(self, cell: Cell, news: News) -> bool:
        """Record the news."""
        folder = CellFolder(self._out, cell.name)
        if news.parcel:
            unpack(news.parcel, folder.path)
        if news.attempt:
            folder.record(news.attempt)
        return news.attempt is not None

    def _bury(self, cell: Cell | None, error: Exception) -> None:
        """Replace a worker that died in a cell, but not one that could not even start."""
        cause = str(error).strip().rpartition("\n")[2]
        if cell:
            died = Attempt("failed", f"its worker died: {cause}")
            CellFolder(self._out, cell.name).record(died)
            if self._waiting:
                self._hire()
        elif not self._calls:
            raise HedgerowError(f"no worker could start: {cause}")
