"""HAProxy in front of the SuperLink, whose one port also lets anyone add nodes and run code."""

import os
import resource
import shutil

from hedgerow.deploy.addresses import LOOPBACK, split
from hedgerow.deploy.files import AUTHORITY
from hedgerow.deploy.server import IDENTITY, Server
from hedgerow.errors import HedgerowError
from hedgerow.storage.files import replace_file

MAX_REQUEST_BYTES = 16 * 2**20  # Flower cuts arrays into pieces of 5 MiB
_MAX_CONNECTIONS = 8192
_NODE_CALLS = (
    "activate-node",
    "deactivate-node",
    "send-node-heartbeat",
    "pull-messages",
    "push-messages",
    "get-run",
    "get-fab",
    "push-object",
    "pull-object",
    "confirm-message-received",
)

# Whole URLs are compared as they were sent, so no spelling of another path can pass.
_CONFIG = """\
global
    maxconn {connections}
    ssl-default-bind-options ssl-min-ver TLSv1.2
defaults
    mode http
    timeout connect 10s
    timeout http-request 30s
    timeout client 120s
    timeout server 120s
frontend sites
    bind {host}:{port} ssl crt {identity} alpn http/1.1
    stick-table type ipv6 size 100k expire 2m store conn_cur
    tcp-request connection track-sc0 src
    tcp-request connection reject if {{ sc0_conn_cur gt 512 }}
    http-request deny unless METH_POST {{ url {urls} }}
    http-request deny deny_status 413 if {{ req.hdr(transfer-encoding) -m found }}
    http-request deny deny_status 413 if {{ req.hdr_val(content-length) gt {limit} }}
    default_backend superlink
backend superlink
    server superlink {superlink} ssl verify required ca-file {authority}
"""


def find_haproxy() -> str:
    # Debian keeps it in a folder that only root's PATH has.
    found = shutil.which("haproxy", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if found is None:
        raise HedgerowError("the server needs HAProxy: install the package haproxy")
    return found


def proxy_command(server: Server, superlink_port: int) -> list[str]:
    """Write the proxy's config, and return the command that runs it in the bundle's folder."""
    host, port = split(server.settings.listen)
    config = _CONFIG.format(
        host=host,
        port=port,
        identity=IDENTITY,
        authority=AUTHORITY,
        urls=" ".join(f"/v1/fleet/{call}" for call in _NODE_CALLS),
        # Each takes two files. Unless told, it sizes itself by a limit that can be a billion.
        connections=min(_MAX_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[1] // 3),
        limit=MAX_REQUEST_BYTES,
        superlink=f"{LOOPBACK}:{superlink_port}",
    )
    replace_file(server.state / "haproxy.cfg", config.encode())
    # By default it would share its port, silently, with another federation's proxy.
    return [find_haproxy(), "-db", "-dR", "-f", str(server.state / "haproxy.cfg")]
