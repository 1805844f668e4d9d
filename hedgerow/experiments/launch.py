"""Turns the user's keys into a config and a folder, before any training."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hedgerow.errors import HedgerowError
from hedgerow.experiments.config import Config
from hedgerow.experiments.keys import flatten, read_file, resolve, with_preset
from hedgerow.experiments.run_folder import RunFolder

_FREE_ON_RESUME = {"device", "timeout", "data.path", "topology.path"}


def prepare(run_config: Mapping[str, Any]) -> tuple[Config, RunFolder]:
    # `pyproject.toml` must declare every key, and declares them empty so as not to mask a preset.
    keys = {key: value for key, value in run_config.items() if value != ""}
    resume = keys.get("resume", False)
    if not isinstance(resume, bool):
        raise HedgerowError(f"resume = {resume!r}: expected true or false")
    if resume:
        return _reopen(keys)
    config = resolve(keys)
    config.check()  # a bad file should not leave an empty run behind
    return config, RunFolder.create(Path(keys["out"]) if "out" in keys else None, config)


def _reopen(keys: Mapping[str, Any]) -> tuple[Config, RunFolder]:
    if "out" not in keys:
        raise HedgerowError("to resume, give the run's folder as out")
    folder = RunFolder(Path(str(keys["out"])))
    stored = read_file(folder.config_file)
    config = resolve(stored | with_preset(keys))
    was, now = flatten(resolve(stored).tables()), flatten(config.tables())
    for key in sorted((was.keys() | now.keys()) - _FREE_ON_RESUME):
        if was.get(key) != now.get(key):
            raise HedgerowError(
                f"cannot resume with {key} = {now.get(key)!r}: the run has {was.get(key)!r}"
            )
    config.check()
    return config, folder
