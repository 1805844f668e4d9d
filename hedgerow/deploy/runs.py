"""Hands a run to a server's SuperLink, and follows it."""

import signal
import sys
from collections.abc import Iterable, Mapping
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
from hedgerow.experiments.keys import check_keys
from hedgerow.experiments.launch import check_early, starts_a_run
from hedgerow.experiments.stopping import raise_stop


def run(server: Server, keys: Mapping[str, Any], check_only: bool = False) -> bool:
    """Print what the ServerApp prints, and return whether it completed. Ctrl-C stops it."""
    extra = Submission(server.folder, Path.cwd(), check_only).keys()
    keys = _completed(server, dict(keys))
    check_early(keys)  # the ServerApp would first wait for the sites
    with control_of(server) as control:
        with TemporaryDirectory() as folder:
            write_app(Path(folder), extra)
            number = control.start(Path(folder), keys | extra)
        signal.signal(signal.SIGHUP, signal.getsignal(signal.SIGHUP) or raise_stop)  # bar nohup
        try:
            reported = _relay(control.follow(number))
        except (KeyboardInterrupt, BrokenPipeError):
            control.stop(number)
            print("stopped: --resume takes the run up after its last round", file=sys.stderr)
            raise
        if (failure := control.failure(number)) and not reported:
            raise HedgerowError(f"the ServerApp ended early: {failure}")
    return failure is None


def _relay(texts: Iterable[str]) -> bool:
    """Print up to a report of failure, and say if one came. Flower repeats it as a traceback."""
    reported = False
    for line in (line for text in texts for line in text.splitlines(keepends=True)):
        if not (reported or "Successfully installed hedgerow-app" in line):
            print(line, end="", flush=True)
        reported |= line.startswith("hedgerow: FAILED")
    return reported


def _completed(server: Server, keys: Keys) -> Keys:
    """A new run takes every site, unless it names some. A resumed one keeps those that it has."""
    check_keys(keys)
    if not starts_a_run(keys):
        return keys
    if not (active := Roster.read(server.folder).active()):
        raise HedgerowError("the server has no sites: see `hedgerow deploy add`")
    keys.setdefault("sites", ", ".join(active))
    return keys
