"""The SuperNodes that host simulated clients, however many there are."""

import time
from collections.abc import Callable
from typing import TypeVar

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from hedgerow.client_app import blocks
from hedgerow.errors import HedgerowError, quote
from hedgerow.server_app.grids.local import LocalGrid
from hedgerow.strategies.attributed import ask_each

_POLL_SECONDS = 0.005
_CONNECT_SECONDS = 120
_NOT_THE_APP = 0  # the code that Flower's simulation gives a failure of Ray

Found = TypeVar("Found")


def awaited(look: Callable[[], Found], failure: str) -> Found:
    """Flower starts a ServerApp before what serves it. Return the first true value found."""
    deadline = time.monotonic() + _CONNECT_SECONDS
    while not (found := look()):
        if time.monotonic() > deadline:
            raise HedgerowError(f"{failure} within {_CONNECT_SECONDS} seconds")
        time.sleep(_POLL_SECONDS)
    return found


class Hosts:
    def __init__(self, grid: Grid, run: ConfigRecord) -> None:
        self._grid = grid
        self._run = run

    def nodes(self) -> list[int]:
        return awaited(lambda: sorted(self._grid.get_node_ids()), "no SuperNode connected")

    def ask(
        self, kind: str, contents: list[RecordDict], timeout: float | None
    ) -> list[Message | None]:
        """Give each content to a host, with the run's config. None stands for no answer in time."""
        nodes, messages = self.nodes(), []
        for index, content in enumerate(contents):
            content[blocks.RUN] = self._run
            messages.append(Message(content, nodes[index % len(nodes)], kind))
        if isinstance(self._grid, LocalGrid):  # which answers at once, with nothing to watch for
            answers = (self._grid.send_and_receive([m], timeout=timeout) for m in messages)
            return [next(iter(answer), None) for answer in answers]
        replies = ask_each(self._grid, messages, timeout, _POLL_SECONDS)
        # A killed worker is no part of the experiment, and must not be recorded as its clients.
        for reply in replies:
            if reply and reply.has_error() and reply.error.code == _NOT_THE_APP:
                raise HedgerowError(f"a host was lost: {quote(reply.error.reason)}")
        return replies
