"""Turns the user's keys into a config and a folder, before any training."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hedgerow.errors import HedgerowError
from hedgerow.experiments.config import Config
from hedgerow.experiments.dotted import Keys
from hedgerow.experiments.keys import LAUNCH_KEYS, resolve, with_preset
from hedgerow.experiments.origin import FREE_ON_RESUME, check_same_config
from hedgerow.experiments.run_folder import RunFolder, resuming
from hedgerow.experiments.saved_run import SavedRun
from hedgerow.tasks.factory import is_reference


def prepare(run_config: Mapping[str, Any]) -> tuple[Config, RunFolder]:
    """Raise whatever would stop the run, before anything is written."""
    keys = given(run_config)
    config = configure(keys)
    config.check()
    return config, open_folder(keys, config)


def open_folder(keys: Mapping[str, Any], config: Config) -> RunFolder:
    if not starts_a_run(keys):
        return RunFolder(str(keys["out"]))
    folder = RunFolder.create(Path(keys["out"]) if "out" in keys else None, config)
    if keys.get("resume"):
        print(f"note: there is no run in {folder.path} yet, so it starts from round 1")
    return folder


def given(run_config: Mapping[str, Any]) -> Keys:
    """A Flower app must declare every key, and declares them empty so as not to mask a preset."""
    return {key: value for key, value in run_config.items() if value != ""}


def check_early(run_config: Mapping[str, Any]) -> None:
    """Raise those of `prepare`'s errors that need neither torch nor the data, and write nothing."""
    keys = given(run_config)
    configure(keys).check_early()
    if "out" in keys and starts_a_run(keys):
        RunFolder(keys["out"]).check_empty()


def configure(keys: Mapping[str, Any]) -> Config:
    """Return the config that the keys start or resume."""
    resume = keys.get("resume", False)
    if not isinstance(resume, bool):
        raise HedgerowError(f"resume = {resume!r}: expected true or false")
    if resume and "out" not in keys:
        raise HedgerowError("to resume, give the run's folder as out")
    return resolve(keys) if starts_a_run(keys) else _reopened(RunFolder(str(keys["out"])), keys)


def starts_a_run(keys: Mapping[str, Any]) -> bool:
    """Resuming does too if a kill came before the folder, and the run's own keys are given."""
    if not keys.get("resume"):
        return True
    if SavedRun(str(keys.get("out", ""))).exists():
        return False
    return bool(with_preset(keys).keys() - {*LAUNCH_KEYS, *FREE_ON_RESUME})


def _reopened(folder: RunFolder, keys: Mapping[str, Any]) -> Config:
    with resuming():
        if not folder.exists():
            raise HedgerowError(f"there is no run in {folder.path}")
        stored, own = folder.keys(), with_preset(keys)
        first = resolve(stored)
        # The folder may be a stranger's, so it decides neither what is imported nor from where.
        stored.pop("model.path", None)
        if is_reference(first.model.name) and "model.name" not in own:
            place = f" and model.path = {first.model.path!r}" if first.model.path else ""
            raise HedgerowError(
                f"its model is code: if you trust it, set model.name = {first.model.name!r}{place}"
            )
        config = resolve(stored | own)
        check_same_config(first, config)
    return config
