"""Keeps a server up: its SuperLink on loopback, and the proxy that the sites reach."""

import socket
import time
from contextlib import AbstractContextManager
from typing import NoReturn

from hedgerow.deploy import processes
from hedgerow.deploy.addresses import LOOPBACK, free_port, split
from hedgerow.deploy.files import AUTHORITY
from hedgerow.deploy.processes import Children, say
from hedgerow.deploy.proxy import find_haproxy, proxy_command
from hedgerow.deploy.roster import ROSTER, Roster
from hedgerow.deploy.server import IDENTITY, Server
from hedgerow.errors import HedgerowError
from hedgerow.flower_private.control import Control, control_at


def serve(server: Server) -> NoReturn:
    find_haproxy()
    with processes.only_instance(server):
        while True:
            _check_port(server.settings.listen)
            with processes.children_of(server) as children:
                port = _start(server, children)
                try:
                    _follow_roster(server, children, port)
                except HedgerowError as error:
                    say(f"{error}, so the server restarts")
            time.sleep(processes.RESTART_SECONDS)


def control_of(server: Server, port: int | None = None) -> AbstractContextManager[Control]:
    address = f"{LOOPBACK}:{port or processes.running_port(server)}"
    return control_at(address, server.authority, server.secret_file.read_text())


def site_states(server: Server) -> dict[str, str]:
    with control_of(server) as control:
        online = {key for key, node in control.nodes().items() if node.status == "online"}
    states = {}
    for name, member in Roster.read(server.folder).sites.items():
        connection = "connected" if member.node_key in online else "not connected"
        states[name] = "revoked" if member.revoked else connection
    return states


def _check_port(listen: str) -> None:
    try:
        family, *_, address = socket.getaddrinfo(*split(listen), type=socket.SOCK_STREAM)[0]
        socket.create_server(address, family=family).close()
    except OSError as error:
        raise HedgerowError(f"cannot listen on {listen}: {error.strerror}") from error


def _start(server: Server, children: Children) -> int:
    """The SuperLink gets no database: the roster and the run folders hold all that must last."""
    port, guarded = free_port(), processes.guard_loopback(server)
    children.start(
        "SuperLink",
        [
            *processes.module("hedgerow.flower_private.superlink"),
            str(server.secret_file),
            f"--host={LOOPBACK}",
            f"--port={port}",
            f"--ssl-ca-certfile={AUTHORITY}",
            f"--ssl-certfile={IDENTITY}",
            f"--ssl-keyfile={IDENTITY}",
            "--enable-supernode-auth",
            "--isolation=process",  # a SuperExec that it starts itself gets no secret
            guarded,
        ],
    )
    children.await_port(port)
    trusted = server.folder / AUTHORITY
    reach = [f"--runtime-api-address={LOOPBACK}:{port}", f"--root-certificates={trusted}"]
    children.start("SuperExec", ["flower-superexec", *reach, guarded])
    with control_of(server, port) as control:  # before a site can be told it is unknown
        register(control, Roster.read(server.folder))
    children.start("proxy", proxy_command(server, port))
    children.watch()
    processes.announce(server, port, f"the server is up at {server.settings.address}")
    return port


def _follow_roster(server: Server, children: Children, port: int) -> NoReturn:
    seen = b""
    while True:
        children.watch()
        if (text := (server.folder / ROSTER).read_bytes()) != seen:
            seen = text
            try:
                roster = Roster.read(server.folder)
            except HedgerowError as error:
                say(f"{error}. The sites stay as they were")
            else:
                with control_of(server, port) as control:
                    register(control, roster)


def register(control: Control, roster: Roster) -> None:
    wanted = {member.node_key for member in roster.active().values()}
    nodes = control.nodes()
    for key in nodes.keys() - wanted:
        control.unregister(nodes[key].node_id)
    for key in wanted - nodes.keys():
        control.register(key)
