"""Takes a run of either mode from its last checkpoint to its end, and records it."""

import sys
import time
from contextlib import suppress
from dataclasses import fields
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from hedgerow.errors import HedgerowError, NobodyAdmittedError, is_stalled
from hedgerow.experiments.client_names import client_names
from hedgerow.experiments.config import Config
from hedgerow.experiments.display import Display
from hedgerow.experiments.origin import Origin
from hedgerow.experiments.run_folder import Checkpoint, RunFolder
from hedgerow.experiments.stopping import uninterrupted
from hedgerow.experiments.tally import Tally
from hedgerow.topologies.edges import Edges


class Driver(Protocol):
    def begin(self) -> Checkpoint: ...

    def advance(self, last: Checkpoint) -> tuple[Checkpoint, dict[str, Any]]:
        """Train up to the next report, and return its scores and verdicts."""


@runtime_checkable
class HoldsModels(Protocol):
    def models(self, checkpoint: Checkpoint) -> Tensor:
        """Return the models that the run is scored on, one a row."""


@runtime_checkable
class HasGraph(Protocol):
    @property
    def edges(self) -> Edges: ...


@runtime_checkable
class HasClosing(Protocol):
    def closing(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Called after the last round. What it returns goes into the summary."""


def complete(driver: Driver, config: Config, folder: RunFolder) -> None:
    edges = driver.edges if isinstance(driver, HasGraph) else None
    task = config.task()
    restored, lines = folder.restore(Origin.of(config, task, edges))
    checkpoint = restored or driver.begin()
    tally = Tally(config.attackers() if config.knows_attackers else None, client_names(config))
    for line in lines:
        tally.add(line)

    display = Display()
    display.heading(config)
    details: dict[str, Any] = {}

    def close(status: str) -> None:
        """The summary goes last, so that `completed` vouches for the model."""
        with uninterrupted():
            if checkpoint.model:  # real gossip peers keep their models to themselves
                folder.write_model(task, checkpoint.model)
            folder.write_summary(status, details | tally.summary())

    try:
        folder.write_summary("running", tally.summary())
        if edges:
            folder.write_graph({f.name: getattr(edges, f.name) for f in fields(edges)})
        with display.progress(checkpoint.round, config.rounds) as show:
            while checkpoint.round < config.rounds:
                began = time.perf_counter()
                reached, report = driver.advance(checkpoint)
                seconds = round(time.perf_counter() - began, 4)
                line = {"round": reached.round, "seconds": seconds, **report}
                with uninterrupted():
                    folder.record_round(line, reached)
                    checkpoint = reached
                    tally.add(line)
                show(line)
        if config.shift and isinstance(driver, HoldsModels):
            statistics = task.statistics_in(checkpoint.model)
            tally.scores |= config.shift.accuracies(task, driver.models(checkpoint), statistics)
        if isinstance(driver, HasClosing):
            details |= driver.closing(checkpoint)
        display.summary(tally, folder.path)
        if is_stalled(tally.admitting):
            raise NobodyAdmittedError("training stalled: nobody was admitted in the last rounds")
        close("completed")
    except Exception as error:
        details["error"] = str(error)
        try:
            close("failed")
        except HedgerowError:  # a full disk, which must not hide the first error
            with suppress(HedgerowError):
                folder.write_summary("failed", details | tally.summary())
        raise
    except BaseException:  # a signal, or Flower's word that the run was stopped
        close("interrupted")
        print(f"stopped after round {checkpoint.round}: resume {folder.path}", file=sys.stderr)
        raise
