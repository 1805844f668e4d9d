"""Separate hosts on one machine: network namespaces on a bridge that leads nowhere else.

It needs root and iproute2, and for `degrade` vde-switch and vde-wirefilter.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import psutil

from hedgerow.deploy.processes import NO_OUTSIDE_CONTACT

_PATH = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path(), "/usr/sbin"])
_ENVIRONMENT = {**os.environ, **NO_OUTSIDE_CONTACT, "PATH": _PATH, "OMP_NUM_THREADS": "1"}
PATIENCE = 1800
"""Far above any wait on an idle machine, so that a busy one fails nothing."""


def can_make_hosts() -> bool:
    return (
        sys.platform == "linux"
        and bool(shutil.which("ip", path=_PATH))
        and subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0
    )


def await_that(condition: Callable[[], object], what: str, seconds: float = PATIENCE) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.1)


class Namespace:
    def __init__(self, folder: Path, name: str) -> None:
        self.name, self.folder = name, folder
        self._id = f"hedgerow-{uuid4().hex[:8]}"
        self._started: list[subprocess.Popen] = []
        _call("ip", "netns", "add", self._id)

    def start(self, *command: object, log: str | None = None) -> subprocess.Popen:
        """Its output is added to the host's log, or to the one named."""
        with self._log(log).open("ab") as stream:
            process = self._popen(command, stream)
        self._started.append(process)
        return process

    def call(self, *command: object, check: bool = True) -> subprocess.CompletedProcess:
        with self._popen(command, subprocess.PIPE) as process:
            try:
                output, _ = process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
        if check and process.returncode:
            raise RuntimeError(f"{command} on {self.name} gave {process.returncode}:\n{output}")
        return subprocess.CompletedProcess(command, process.returncode, output)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Open this thread's sockets on this host for a while."""
        with Path("/proc/thread-self/ns/net").open() as home:
            with Path("/run/netns", self._id).open() as here:
                _set_namespace(here.fileno())
            try:
                yield
            finally:
                _set_namespace(home.fileno())

    def log(self, name: str | None = None) -> str:
        return self._log(name).read_text()

    def processes(self, word: str = "") -> list[psutil.Process]:
        """Those on this host whose command holds the word."""
        found = []
        for pid in _call("ip", "netns", "pids", self._id).split():
            with suppress(psutil.Error):
                if word in " ".join((process := psutil.Process(int(pid))).cmdline()):
                    found.append(process)
        return found

    def signal(self, word: str = "", number: int = signal.SIGKILL) -> None:
        for process in self.processes(word):
            with suppress(psutil.Error):
                process.send_signal(number)

    def cpu_seconds(self) -> float:
        """Of what was started here and still runs, with all that it has started."""
        total = 0.0
        for root in [psutil.Process(p.pid) for p in self._started if p.poll() is None]:
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.Error):
                    total += sum(process.cpu_times()[:4])
        return total

    def ip(self, words: str) -> None:
        _call("ip", "-n", self._id, *words.split())

    def remove(self) -> None:
        await_that(lambda: self.signal() or not self.processes(), f"{self.name} to end")
        for process in self._started:
            process.wait()
        _call("ip", "netns", "delete", self._id)

    def _log(self, name: str | None) -> Path:
        return self.folder / f"{name or self.name}.log"

    def _popen(self, command, output) -> subprocess.Popen:
        return subprocess.Popen(
            # Tests that were started with a shell's `&` would hand on its deafness to Ctrl-C.
            ["ip", "netns", "exec", self._id, "env", "--default-signal=INT", *map(str, command)],
            cwd=self.folder,
            env={**_ENVIRONMENT, "FLWR_HOME": str(self.folder / f"{self.name}.flwr")},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
        )


class Host(Namespace):
    def __init__(self, hub: Namespace, name: str, number: int) -> None:
        super().__init__(hub.folder, name)
        self.address = f"192.0.2.{number}"  # reserved for documentation
        self._hub, self._port = hub, f"port{number}"
        self._uplink = self._port

    def plug_in(self) -> None:
        self._hub.ip(f"link add {self._port} up master hub type veth peer eth0 netns {self._id}")
        self.ip(f"address add {self.address}/24 dev eth0")
        self.ip("link set eth0 up")
        self.ip("link set lo up")

    def cut(self) -> None:
        """Its packets vanish, and its own link stays up."""
        self._hub.ip(f"link set {self._uplink} nomaster")

    def heal(self) -> None:
        self._hub.ip(f"link set {self._uplink} master hub")

    def degrade(self, delay_ms: int, jitter_ms: int, loss_percent: float) -> None:
        """In both directions, and in user space, since not every kernel has netem."""
        hub, near, far, bridge = self._hub, *(f"{self._port}{end}" for end in "abc")
        hub.ip(f"link add {bridge} up type bridge")
        for tap, master in ((near, bridge), (far, "hub")):
            hub.ip(f"tuntap add {tap} mode tap")
            hub.ip(f"link set {tap} up master {master}")
        switch = self.folder / f"{self._port}.vde"
        hub.start("vde_switch", "--daemon", "--hub", "--tap", near, "--sock", switch).wait()
        faults = f"-d {delay_ms}+{jitter_ms} -l {loss_percent}"
        hub.start("sh", "-c", f"sleep infinity | wirefilter -v {switch}:tap://{far} {faults}")
        hub.ip(f"link set {self._port} master {bridge}")
        self._uplink = far


@contextmanager
def network(folder: Path, names: list[str]) -> Iterator[dict[str, Host]]:
    """Yield hosts at 192.0.2.1 and up, which work in `folder` and log there."""
    hub, hosts = Namespace(folder, "hub"), {}
    try:
        hub.ip("link add hub up type bridge")
        for number, name in enumerate(names, 1):
            hosts[name] = Host(hub, name, number)
            hosts[name].plug_in()
        yield hosts
    finally:
        for namespace in [*hosts.values(), hub]:
            namespace.remove()


def _set_namespace(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, 0):
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


def _call(*command: str) -> str:
    return subprocess.run(
        command, env=_ENVIRONMENT, check=True, stdout=subprocess.PIPE, text=True
    ).stdout
