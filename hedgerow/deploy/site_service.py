"""Keeps a site up: its SuperNode, and the worker that answers for it."""

import time
from contextlib import AbstractContextManager
from typing import NoReturn

from hedgerow.deploy import processes
from hedgerow.deploy.addresses import LOOPBACK, free_port
from hedgerow.deploy.files import AUTHORITY
from hedgerow.deploy.processes import Children, say
from hedgerow.deploy.site import NODE_CONFIG_KEY, NODE_KEY, Site
from hedgerow.errors import HedgerowError
from hedgerow.flower_private.fleet import Fleet, RefusedError, fleet_at
from hedgerow.storage.files import replace_file

_NODE_ID = "node"


def serve(site: Site) -> NoReturn:
    """Wait out a server that is away, but raise if it refuses this site."""
    site.settings.check_has_data()
    with processes.only_instance(site):
        said = ""
        while True:
            try:
                _clear_seat(site)
                with processes.children_of(site) as children:
                    _start(site, children)
                    said = ""
                    while True:
                        children.watch()
            except RefusedError:
                raise
            except HedgerowError as error:
                if str(error) != said:
                    say(f"{error}. The site keeps trying")
                said = str(error)
            time.sleep(processes.RESTART_SECONDS)


def knock(site: Site) -> None:
    with _fleet_of(site) as fleet:
        fleet.knock()


def check_up(site: Site) -> None:
    processes.running_port(site)
    with _fleet_of(site) as fleet:
        fleet.confirm(_last_node(site))


def _fleet_of(site: Site) -> AbstractContextManager[Fleet]:
    return fleet_at(site.settings.server, site.authority, (site.folder / NODE_KEY).read_bytes())


def _clear_seat(site: Site) -> None:
    with _fleet_of(site) as fleet:
        node = fleet.clear_seat(_last_node(site))
    replace_file(site.state / _NODE_ID, str(node).encode())


def _last_node(site: Site) -> int:
    record = site.state / _NODE_ID
    return int(record.read_text()) if record.exists() else 0


def _start(site: Site, children: Children) -> None:
    port, settings = free_port(), site.settings
    children.start(
        "SuperNode",
        [
            *processes.module("hedgerow.flower_private.supernode"),
            f"--superlink={settings.server}",
            f"--root-certificates={AUTHORITY}",
            f"--auth-supernode-private-key={NODE_KEY}",
            f"--host={LOOPBACK}",
            f"--port={port}",
            "--isolation=process",
            processes.guard_loopback(site),
            f'--node-config={NODE_CONFIG_KEY}="."',
        ],
    )
    children.start("worker", [*processes.module("hedgerow.client_app.worker"), str(port)])
    children.await_port(port)
    processes.announce(site, port, f"{settings.name} is up, for the server at {settings.server}")
