"""The SuperNodes that host simulated clients, however many there are."""

import time

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from hedgerow.client_app import blocks
from hedgerow.errors import HedgerowError

_POLL_SECONDS = 0.005
_CONNECT_SECONDS = 120


class Hosts:
    def __init__(self, grid: Grid, run: ConfigRecord) -> None:
        self._grid = grid
        self._run = run

    def nodes(self) -> list[int]:
        deadline = time.monotonic() + _CONNECT_SECONDS
        while not (nodes := sorted(self._grid.get_node_ids())):
            if time.monotonic() > deadline:
                raise HedgerowError(f"no SuperNode connected within {_CONNECT_SECONDS} seconds")
            time.sleep(_POLL_SECONDS)
        return nodes

    def ask(
        self, kind: str, contents: list[RecordDict], timeout: float | None
    ) -> list[Message | None]:
        """Give each content to a host, with the run's config. None stands for no answer in time.

        Each answer is pulled by the id that was asked for: the sender that it names can be forged.
        """
        nodes, waiting = self.nodes(), {}
        deadline = time.monotonic() + (timeout or float("inf"))
        for index, content in enumerate(contents):
            content[blocks.RUN] = self._run
            for key in self._grid.push_messages(
                [Message(content, nodes[index % len(nodes)], kind)]
            ):
                waiting[index] = key
        answers: list[Message | None] = [None] * len(contents)
        while waiting and time.monotonic() < deadline:
            for index, key in list(waiting.items()):
                answers[index] = next(iter(self._grid.pull_messages([key])), None)
                if answers[index] is not None:
                    del waiting[index]
            if waiting:
                time.sleep(_POLL_SECONDS)
        return answers
