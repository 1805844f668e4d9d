"""Names and addresses, checked before they enter a certificate, a config or a command."""

import re
import socket
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated

from pydantic import AfterValidator

from hedgerow.errors import HedgerowError

LOOPBACK = "127.0.0.1"
PEER_DOMAIN = ".site.invalid"  # reserved, so that no site's certificate can name a server
_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"


def split(address: str) -> tuple[str, int]:
    """Return the host and port of `host:port` or `[IPv6]:port`."""
    found = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([^:]+)):([0-9]{1,5})", address)
    if found and 0 < int(found[3]) < 2**16:
        host = found[1] or found[2].lower()
        with suppress(ValueError):
            return str(ip_address(host)), int(found[3])
        if re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", host) and not host.endswith(PEER_DOMAIN):
            return host, int(found[3])
    raise HedgerowError(f"{address!r} is not an address: expected HOST:PORT")


def listening(address: str) -> str:
    """Where to listen so as to be reached at `address`, which may lie in front of a NAT."""
    host, port = split(address)
    with suppress(ValueError):
        if ip_address(host).is_loopback:
            return address
    return f"[::]:{port}" if ":" in host else f"0.0.0.0:{port}"


def checked_name(name: str) -> str:
    if not re.fullmatch(_LABEL, name):
        raise HedgerowError(f"{name!r} cannot name a site: use up to 63 of a-z, 0-9 and inner '-'")
    return name


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def _checked_address(address: str) -> str:
    split(address)
    return address


Address = Annotated[str, AfterValidator(_checked_address)]
Name = Annotated[str, AfterValidator(checked_name)]
