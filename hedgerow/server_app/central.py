"""Drives a run with a server: one strategy, round after round, recorded in the run's folder."""

import logging
import time
from math import isfinite
from typing import Any

from flwr.app import ConfigRecord
from flwr.serverapp import Grid

from hedgerow.defenses.oracle import Oracle
from hedgerow.errors import NobodyAdmittedError
from hedgerow.experiments.config import Config
from hedgerow.experiments.display import Display
from hedgerow.experiments.keys import flatten
from hedgerow.experiments.run_folder import Checkpoint, RunFolder
from hedgerow.experiments.tally import Tally
from hedgerow.records import from_record, to_record
from hedgerow.seeds import derive_bytes
from hedgerow.server_app.grids.blocks import BlockGrid
from hedgerow.server_app.grids.omniscient import OmniscientGrid
from hedgerow.strategies.defended import LOGGER, Defended


def run_central(hosts: Grid, config: Config, folder: RunFolder) -> None:
    LOGGER.setLevel(logging.CRITICAL)  # the display reports the same verdicts
    restored, lines = folder.restore()
    # Only because every client is simulated, and no attack's view holds the seed.
    secret = derive_bytes(32, config.seed, "secret")
    checkpoint = restored or Checkpoint(0, config.task().initial, secret, {})
    tally = Tally(config.attackers())
    for line in lines:
        tally.add(line)

    grid, strategy = _federation(hosts, config), _strategy(config, checkpoint)
    display = Display()
    display.heading(config)
    folder.write_summary("running", tally.summary())
    status, details = "failed", {}
    try:
        with display.progress(checkpoint.round, config.rounds) as show:
            while checkpoint.round < config.rounds:
                checkpoint, line = _play_round(grid, strategy, config, checkpoint)
                folder.record_round(line, checkpoint)
                tally.add(line)
                show(line)
        display.summary(tally, folder.path)
        if tally.stalled:
            raise NobodyAdmittedError(f"nobody was admitted in the last {tally.idle_streak} rounds")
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


def _federation(hosts: Grid, config: Config) -> Grid:
    grid = BlockGrid(hosts, config.clients, ConfigRecord(flatten(config.tables())))
    if config.attack.omniscient:
        return OmniscientGrid(grid, config.attackers(), config.task().layout)
    return grid


def _strategy(config: Config, checkpoint: Checkpoint) -> Defended:
    defense = config.defense
    if isinstance(defense, Oracle):
        defense = defense.knowing(config.attackers())
    strategy = Defended(
        defense,
        fraction_train=config.participation,
        min_train_nodes=config.sample_size,
        min_available_nodes=config.clients,
        probe_timeout=config.timeout,
        secret=checkpoint.secret,
        device=config.task().device,
    )
    strategy.state = checkpoint.state
    return strategy


def _play_round(
    grid: Grid, strategy: Defended, config: Config, last: Checkpoint
) -> tuple[Checkpoint, dict[str, Any]]:
    began, number = time.perf_counter(), last.round + 1
    messages = strategy.configure_train(number, to_record(last.model), ConfigRecord(), grid)
    replies = grid.send_and_receive(messages, timeout=config.timeout)
    arrays, _ = strategy.aggregate_train(number, replies)
    model = from_record(arrays) if arrays else last.model
    task = config.task()
    accuracy, loss = map(float, task.evaluate(task.vector(model)[None]))
    line = {
        "round": number,
        "seconds": round(time.perf_counter() - began, 4),
        "accuracy": accuracy,
        "loss": loss if isfinite(loss) else None,
        "admitted": strategy.verdicts.admitted,
        "refused": strategy.verdicts.refused,
        "notes": strategy.verdicts.notes,
    }
    return Checkpoint(number, model, last.secret, strategy.state), line
