"""The processes of a server or a site, which start, stop and restart together."""

import ctypes
import os
import secrets
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from hedgerow.deploy.addresses import LOOPBACK
from hedgerow.deploy.files import Bundle
from hedgerow.errors import HedgerowError
from hedgerow.storage.files import replace_file
from hedgerow.storage.locks import lock

NO_OUTSIDE_CONTACT = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
RESTART_SECONDS = 2
_WATCH_SECONDS, _GRACE_SECONDS = 0.25, 8
_ORPHAN_SECONDS = 3
_SET_PARENT_DEATH_SIGNAL = 1


class Children:
    def __init__(self, bundle: Bundle) -> None:
        self._folder = bundle.folder
        self._environment = {
            "FLWR_LOG_LEVEL": "WARNING",
            "PYTHONUNBUFFERED": "1",
            **os.environ,
            **NO_OUTSIDE_CONTACT,
            "FLWR_HOME": str(bundle.state / "flwr"),
            # Flower's programs start one another by name.
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
        }
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, title: str, command: list[str]) -> None:
        self._running[title] = subprocess.Popen(
            command,
            cwd=self._folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is ours to pass on, in order
            preexec_fn=_be_stoppable,
        )

    def watch(self) -> None:
        """Pause briefly, and raise if any has ended."""
        time.sleep(_WATCH_SECONDS)
        for title, process in self._running.items():
            if (code := process.poll()) is not None:
                raise HedgerowError(f"the {title} ended with status {code}")

    def await_port(self, port: int) -> None:
        while not is_open(port):
            self.watch()

    def stop(self) -> None:
        for process in reversed(self._running.values()):
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
            process.kill()
            process.wait()


@contextmanager
def children_of(bundle: Bundle) -> Iterator[Children]:
    children = Children(bundle)
    try:
        yield children
    finally:
        _port_file(bundle).unlink(missing_ok=True)
        children.stop()


def only_instance(bundle: Bundle) -> AbstractContextManager[object]:
    return lock(bundle.state / "lock", f"{bundle.folder} is already running")


def guard_loopback(bundle: Bundle) -> str:
    """Draw a new secret, and return the option that gives it to a process of Flower's."""
    replace_file(bundle.secret_file, secrets.token_hex().encode(), private=True)
    return f"--superexec-auth-secret-file={bundle.secret_file}"


def end_with_parent() -> None:
    """Flower asks an orphaned ServerApp to end, but cannot wake one that waits to reconnect."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        time.sleep(_ORPHAN_SECONDS)  # in which it may yet close its run in good order
        os._exit(1)

    threading.Thread(target=watch, args=[os.getppid()], daemon=True).start()


def module(name: str) -> list[str]:
    """The command that runs it, without the bundle on the path of imports."""
    return [sys.executable, "-P", "-m", name]


def bypass_web_proxy() -> None:
    """Flower's HTTP clients would send even their loopback calls to an `https_proxy`."""
    for name in ("no_proxy", "NO_PROXY"):
        known = os.environ.get(name) or os.environ.get(name.swapcase())
        os.environ[name] = f"{known},{LOOPBACK}" if known else LOOPBACK


def announce(bundle: Bundle, port: int, text: str) -> None:
    """Record the loopback port of a SuperLink or SuperNode that is now up."""
    replace_file(_port_file(bundle), str(port).encode())
    say(text)


def running_port(bundle: Bundle) -> int:
    with suppress(FileNotFoundError):
        if is_open(port := int(_port_file(bundle).read_text())):
            return port
    raise HedgerowError(f"{bundle.folder} is not running: see `hedgerow deploy start`")


def is_open(port: int, host: str = LOOPBACK) -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=5):
        return True
    return False


def say(text: object) -> None:
    with suppress(OSError):  # a log on a full disk must not stop the service
        print(time.strftime("%Y-%m-%d %H:%M:%S"), text, flush=True)


def _port_file(bundle: Bundle) -> Path:
    return bundle.state / "port"


def _be_stoppable() -> None:
    """Flower ends a process by SIGINT, which a shell's `&` ignores. And none may outlive us."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
