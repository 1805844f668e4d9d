"""The real sites of a deployed run, each known by its key in the server's roster."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from hedgerow.deploy.roster import Member, Roster
from hedgerow.errors import HedgerowError
from hedgerow.experiments.config import MAX_TIMEOUT
from hedgerow.strategies.attributed import Asked, spread

# A SuperNode sleeps for 3 s after each reply, which hides a slow poll.
_POLL_SECONDS = 1.0
_LOOK_SECONDS = 1.0  # for how long the list of connected nodes is reused
_NOTICE_SECONDS = 120
_TTL_MARGIN = 10  # the SuperLink fails a pull of a message that has expired
_NONCE = "nonce"


@dataclass(frozen=True)
class _Connection:
    node: int
    since: str


class Sites:
    """A site's client id is its place in `names`. `common` goes into every message."""

    def __init__(self, grid: Grid, server: Path, names: list[str]) -> None:
        self._grid, self._server, self.names = grid, server, names
        self.common = RecordDict()
        self._poll = spread(_POLL_SECONDS, len(names))
        self._pings: dict[int, Asked] = {}
        self._connections_at = lru_cache(maxsize=1)(self._look_up)

    def members(self) -> dict[int, Member]:
        """Those not revoked. The roster is read anew, so that a revocation holds at once."""
        active = Roster.read(self._server).active()
        return {client: active[name] for client, name in enumerate(self.names) if name in active}

    def connected(self) -> list[int]:
        return list(self._connections())

    def available(self) -> list[int]:
        """Those connected, less any that missed a timeout and has been silent since."""
        self._pings = {client: ping for client, ping in self._pings.items() if not ping.done()}
        return [client for client in self._connections() if client not in self._pings]

    def majority(self) -> int:
        return len(self.members()) // 2 + 1

    def await_majority(self, seconds: float) -> list[int]:
        deadline, told = time.monotonic() + seconds, False
        while len(available := self.available()) < self.majority():
            state = f"only {len(available)} of {len(self.members())} sites are answering"
            if time.monotonic() > deadline:
                raise HedgerowError(f"{state}, after {seconds:.0f} s")
            if not told:
                print(f"{state}, so the run waits")
            told = True
            time.sleep(1)
        return available

    def send(self, kind: str, client: int, content: RecordDict, timeout: float) -> Asked | None:
        """Ask without waiting, or return None if the site is not connected.

        The reply is an error if the site disconnects or restarts first.
        """
        if (connection := self._connections().get(client)) is None:
            return None
        # A message's id is a hash of it, and whoever can guess the id can answer for the site.
        nonce = ConfigRecord({_NONCE: secrets.token_bytes(16)})
        content = RecordDict({**content, **self.common, _NONCE: nonce})
        message = Message(content, connection.node, kind, ttl=timeout + _TTL_MARGIN)
        lost = partial(self._lost, client, connection)
        return Asked(self._grid, message, timeout, self._poll, lost)

    def ask(
        self, kind: str, contents: Mapping[int, RecordDict], timeout: float
    ) -> dict[int, Message]:
        """Return the replies that come in time, errors included.

        A late site is not asked again until it answers a ping, so its silence costs one timeout.
        """
        clients = sorted(contents.keys() & self.available())
        sent = {client: self.send(kind, client, contents[client], timeout) for client in clients}
        self._name_the_slow({client: asked for client, asked in sent.items() if asked}, timeout)
        replies = {}
        for client, asked in sent.items():
            if asked and (reply := asked.reply()) is not None:
                replies[client] = reply
            elif ping := self.send("query.ping", client, RecordDict(), MAX_TIMEOUT):
                self._pings[client] = ping
        return replies

    def _name_the_slow(self, sent: Mapping[int, Asked], timeout: float) -> None:
        deadline = time.monotonic() + _NOTICE_SECONDS
        if slow := [self.names[client] for client in sent if not sent[client].wait(deadline)]:
            print(f"waiting for {', '.join(slow)}, up to timeout = {timeout:.0f} s")

    def _lost(self, client: int, connection: _Connection) -> str | None:
        return None if self._connections().get(client) == connection else "the site disconnected"

    def _connections(self) -> dict[int, _Connection]:
        return self._connections_at(time.monotonic() // _LOOK_SECONDS)

    def _look_up(self, period: float) -> dict[int, _Connection]:
        online = {
            node.public_key: _Connection(node.node_id, node.last_activated_at)
            for node in self._grid.get_nodes()
        }
        keys = {client: member.node_key.encode() for client, member in self.members().items()}
        return {client: online[key] for client, key in keys.items() if key in online}
