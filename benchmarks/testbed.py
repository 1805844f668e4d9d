"""A whole deployed federation on separate hosts, for tests and benchmarks."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.hosts import Host, await_that, network
from hedgerow.deploy.server import Server, found
from hedgerow.deploy.site import Site
from hedgerow.deploy.site_keys import assign

SERVER_PORT, PEER_PORT = 9443, 9444


@dataclass
class Testbed:
    __test__ = False

    hosts: dict[str, Host]
    """The sites' by their names, and "server"."""
    server: Server

    def site(self, name: str) -> Site:
        return Site(self.server.folder.parent / "sites" / name)

    def start(self, *names: str) -> None:
        """Start these hosts' bundles, or all, and wait until they are up."""
        waiting = {}
        for name in names or self.hosts:
            host, bundle = self.hosts[name], self.server if name == "server" else self.site(name)
            process = host.start("hedgerow", "deploy", "start", bundle.folder)
            waiting[host] = process, len(host.log())
        for host, (process, known) in waiting.items():
            await_that(
                lambda h=host, p=process, k=known: " is up" in h.log()[k:] or p.poll() is not None,
                f"{host.name} to come up",
            )
            if process.poll() is not None:
                raise RuntimeError(host.log())

    def submit(self, keys: dict[str, object]) -> subprocess.Popen:
        """Start a run. Its output goes to the server's log named "run"."""
        return self.hosts["server"].start(*self._command(keys), log="run")

    def run(self, keys: dict[str, object], check: bool = True) -> subprocess.CompletedProcess:
        return self.hosts["server"].call(*self._command(keys), check=check)

    def _command(self, keys: dict[str, object]) -> list[object]:
        pairs = [f"--set={key}={json.dumps(value)}" for key, value in keys.items()]
        return ["hedgerow", "deploy", "run", self.server.folder, *pairs]


@contextmanager
def testbed(folder: Path, sites: dict[str, list[str]]) -> Iterator[Testbed]:
    """Yield it with nothing started. Each site has its arguments to `hedgerow deploy set`."""
    with network(folder, ["server", *sites]) as hosts:
        peers = [f"{name}={hosts[name].address}:{PEER_PORT}" for name in sites]
        server = found(folder / "federation", f"{hosts['server'].address}:{SERVER_PORT}", peers)
        bed = Testbed(hosts, server)
        for name, assignments in sites.items():
            assign(bed.site(name), assignments)
        yield bed


testbed.__test__ = False


def digit_shares(count: int) -> dict[str, list[str]]:
    """Sites that hold what a simulation of as many clients would give them."""
    return {f"site{n}": ["data.name=digits", f"share={n}/{count}"] for n in range(count)}
