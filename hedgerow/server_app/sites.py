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
from hedgerow.strategies.attributed import Asked

_POLL_SECONDS, _POLLS_A_SECOND = 0.2, 20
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
        self._poll = max(_POLL_SECONDS, len(names) / _POLLS_A_SECOND)
        self._connections_at = lru_cache(maxsize=1)(self._look_up)

    def members(self) -> dict[int, Member]:
        """Those not revoked. The roster is read anew, so that a revocation holds at once."""
        active = Roster.read(self._server).active()
        return {client: active[name] for client, name in enumerate(self.names) if name in active}

    def connected(self) -> list[int]:
        return list(self._connections())

    def send(self, kind: str, client: int, content: RecordDict, timeout: float) -> Asked | None:
        """Ask without waiting, or return None if the site is not connected.

        The reply is an error if the site disconnects or restarts first.
        """
        if (connection := self._connections().get(client)) is None:
            return None
        # A message's id is a hash of it, and whoever can guess the id can answer for the site.
        nonce = ConfigRecord({_NONCE: secrets.token_bytes(16)})
        content = RecordDict({**content, **self.common, _NONCE: nonce})
        message = Message(content, connection.node, kind, ttl=timeout)
        lost = partial(self._lost, client, connection)
        return Asked(self._grid, message, timeout, self._poll, lost)

    def ask(
        self, kind: str, contents: Mapping[int, RecordDict], timeout: float
    ) -> dict[int, Message]:
        """Return the replies that come in time, errors included."""
        sent = {client: self.send(kind, client, c, timeout) for client, c in contents.items()}
        replies = {client: asked.reply() for client, asked in sent.items() if asked}
        return {client: reply for client, reply in replies.items() if reply is not None}

    def _lost(self, client: int, connection: _Connection) -> str | None:
        return None if self._connections().get(client) == connection else "the site disconnected"

    def _connections(self) -> dict[int, _Connection]:
        return self._connections_at(int(time.monotonic()))

    def _look_up(self, second: int) -> dict[int, _Connection]:
        online = {
            node.public_key: _Connection(node.node_id, node.last_activated_at)
            for node in self._grid.get_nodes()
        }
        keys = {client: member.node_key.encode() for client, member in self.members().items()}
        return {client: online[key] for client, key in keys.items() if key in online}
