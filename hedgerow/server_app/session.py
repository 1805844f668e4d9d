"""Takes a run of either mode from its last checkpoint to its end, and records it."""

import time
from typing import Any, Protocol

from torch import Tensor

from hedgerow.errors import NobodyAdmittedError, is_stalled
from hedgerow.experiments.config import Config
from hedgerow.experiments.display import Display
from hedgerow.experiments.run_folder import Checkpoint, RunFolder
from hedgerow.experiments.tally import Tally


class Driver(Protocol):
    def begin(self) -> Checkpoint: ...

    def advance(self, last: Checkpoint) -> tuple[Checkpoint, dict[str, Any]]:
        """Train up to the next report, and return its scores and verdicts."""

    def models(self, checkpoint: Checkpoint) -> Tensor:
        """Return the models that the run is scored on, one a row."""


def complete(driver: Driver, config: Config, folder: RunFolder) -> None:
    restored, lines = folder.restore()
    checkpoint = restored or driver.begin()
    tally = Tally(config.attackers())
    for line in lines:
        tally.add(line)

    display = Display()
    display.heading(config)
    folder.write_summary("running", tally.summary())
    status, details = "failed", {}
    try:
        with display.progress(checkpoint.round, config.rounds) as show:
            while checkpoint.round < config.rounds:
                began = time.perf_counter()
                checkpoint, report = driver.advance(checkpoint)
                seconds = round(time.perf_counter() - began, 4)
                line = {"round": checkpoint.round, "seconds": seconds, **report}
                folder.record_round(line, checkpoint)
                tally.add(line)
                show(line)
        if config.shift:
            tally.scores |= config.shift.accuracies(config.task(), driver.models(checkpoint))
        display.summary(tally, folder.path)
        if is_stalled(tally.admitting):
            raise NobodyAdmittedError("training stalled: nobody was admitted in the last rounds")
        status = "completed"
    except KeyboardInterrupt:
        status = "interrupted"
        raise
    except Exception as error:
        details = {"error": str(error)}
        raise
    finally:
        folder.write_model(checkpoint.model)
        folder.write_summary(status, details | tally.summary())
