"""Hands a run to a server's SuperLink, and follows it."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hedgerow.deploy.flower_app import write_app
from hedgerow.deploy.roster import Roster
from hedgerow.deploy.server import Server
from hedgerow.deploy.server_service import control_of
from hedgerow.deploy.submission import Submission
from hedgerow.errors import HedgerowError
from hedgerow.experiments.dotted import Keys
from hedgerow.experiments.keys import LAUNCH_KEYS, check_keys, resolve, with_preset
from hedgerow.experiments.origin import FREE_ON_RESUME
from hedgerow.experiments.saved_run import SavedRun


def run(server: Server, keys: Mapping[str, Any], check_only: bool = False) -> bool:
    """Print what the ServerApp prints, and return whether it completed. Ctrl-C stops it."""
    extra = Submission(server.folder, Path.cwd(), check_only).keys()
    keys = _completed(server, dict(keys)) | extra
    with control_of(server) as control:
        with TemporaryDirectory() as folder:
            write_app(Path(folder), extra)
            number = control.start(Path(folder), keys)
        try:
            reported = False
            for text in control.follow(number):
                reported |= "hedgerow: FAILED" in text
                print(text, end="", flush=True)
        except KeyboardInterrupt:
            control.stop(number)
            raise
        if (failure := control.failure(number)) and not reported:
            raise HedgerowError(f"the ServerApp ended early: {failure}")
    return failure is None


def _completed(server: Server, keys: Keys) -> Keys:
    """A new run takes every site, unless it names some. A resumed one keeps those that it has."""
    check_keys(keys)
    if keys.get("resume") and (
        SavedRun(keys.get("out", ".")).exists()
        or not with_preset(keys).keys() - {*LAUNCH_KEYS, *FREE_ON_RESUME}
    ):
        return keys
    if not (active := Roster.read(server.folder).active()):
        raise HedgerowError("the server has no sites: see `hedgerow deploy add`")
    keys.setdefault("sites", ", ".join(active))
    resolve(keys)
    return keys
