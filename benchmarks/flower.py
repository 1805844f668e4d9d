"""Starts `flwr run` with a SuperLink of its own that contacts nobody, and stops it afterwards."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from hedgerow.deploy.addresses import free_port
from hedgerow.deploy.processes import NO_OUTSIDE_CONTACT
from hedgerow.experiments.sweeps.cluster import unobtrusive

ROOT = Path(__file__).parent.parent
HEDGEROW = str(Path(sys.executable).with_name("hedgerow"))
IN_RAY = {"num-supernodes": 3, "init-args-num-cpus": 5, "client-resources-num-cpus": 5}
"""A federation that keeps Hedgerow's clients in Ray on any machine, with one actor."""


@contextmanager
def private_flower() -> Iterator[dict[str, str]]:
    """Yield the environment in which to call `flwr`."""
    # Ray's socket paths must be short, so this is not pytest's temporary folder.
    with TemporaryDirectory(ignore_cleanup_errors=True) as home:
        environment = {
            **os.environ,
            **NO_OUTSIDE_CONTACT,
            **unobtrusive(home),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "FLWR_HOME": f"{home}/.flwr",
            "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(free_port()),
            "FLWR_LOCAL_CONTROL_API_PORT": str(free_port()),
            "UV_OFFLINE": "1",
        }
        try:
            yield environment
        finally:
            started = processes_of(environment)
            for process in started:
                with suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(started, timeout=2)


def hedgerow_run(keys: dict[str, object]) -> list[str]:
    """Return the command line of a run in one process."""
    return [HEDGEROW, "run", *(f"--set={key}={value}" for key, value in keys.items())]


def flwr_run(
    keys: Mapping[str, object],
    supernodes: int | None = None,
    app: Path = ROOT,
    federation: Mapping[str, object] = {},
) -> list[str]:
    """Return the command line of a run."""
    nodes = {"num-supernodes": supernodes} if supernodes else {}
    command = ["flwr", "run", str(app), "--stream"]
    for option, values in (
        ("--run-config", keys),
        ("--federation-config", {**nodes, **federation}),
    ):
        if values:
            command += [option, " ".join(f"{k}={json.dumps(v)}" for k, v in values.items())]
    return command


def processes_of(environment: dict[str, str]) -> list[psutil.Process]:
    """Find what was started in this environment. The SuperLink is nobody's child."""
    found = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("FLWR_HOME") == environment["FLWR_HOME"]:
                # Ray's workers overwrite their environment with a title.
                found.update({p.pid: p for p in (process, *process.children(recursive=True))})
    return list(found.values())
