"""Starts `flwr run` with a SuperLink of its own that contacts nobody, and stops it afterwards."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from hedgerow.deploy.addresses import free_port
from hedgerow.deploy.processes import NO_OUTSIDE_CONTACT

ROOT = Path(__file__).parent.parent


@contextmanager
def private_flower() -> Iterator[dict[str, str]]:
    """Yield the environment in which to call `flwr`."""
    # Ray's socket paths must be short, so this is not pytest's temporary folder.
    with TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Unless this file names a provider, Ray asks the cloud metadata address for one.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
        environment = {
            **os.environ,
            **NO_OUTSIDE_CONTACT,
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": home,
            "FLWR_HOME": f"{home}/.flwr",
            "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(free_port()),
            "FLWR_LOCAL_CONTROL_API_PORT": str(free_port()),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on the loopback address
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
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


def flwr_run(keys: dict[str, object], supernodes: int | None = None, app: Path = ROOT) -> list[str]:
    """Return the command line of a run."""
    pairs = " ".join(f"{key}={json.dumps(value)}" for key, value in keys.items())
    federation = ["--federation-config", f"num-supernodes={supernodes}"] if supernodes else []
    return [
        "flwr",
        "run",
        str(app),
        "--stream",
        *(["--run-config", pairs] if pairs else []),
        *federation,
    ]


def processes_of(environment: dict[str, str]) -> list[psutil.Process]:
    """Find what was started in this environment. The SuperLink is nobody's child."""
    found = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("FLWR_HOME") == environment["FLWR_HOME"]:
                # Ray's workers overwrite their environment with a title.
                found.update({p.pid: p for p in (process, *process.children(recursive=True))})
    return list(found.values())
