"""Ties each reply to the message that was sent, since the sender that it names can be forged."""

import time
from collections.abc import Iterable

from flwr.app import Message
from flwr.serverapp import Grid

from hedgerow.grid import SynchronousGrid


def ask_each(
    grid: Grid, messages: list[Message], timeout: float | None, poll: float
) -> list[Message | None]:
    """Pull each reply by the id that was asked for. None stands for no reply in time."""
    deadline = time.monotonic() + (timeout or float("inf"))
    waiting = {
        index: key for index, m in enumerate(messages) for key in grid.push_messages([m]) if key
    }
    answers: list[Message | None] = [None] * len(messages)
    while waiting and time.monotonic() < deadline:
        for index, key in list(waiting.items()):
            answers[index] = next(iter(grid.pull_messages([key])), None)
            if answers[index] is not None:
                del waiting[index]
        if waiting:
            time.sleep(poll)
    return answers


class AttributedGrid(SynchronousGrid):
    """Wraps a deployment's grid, so that every reply bears the id of the node that was asked."""

    def __init__(self, grid: Grid, poll: float = 1.0) -> None:
        super().__init__()
        self._grid, self._poll = grid, poll
        self.set_run(grid.run)

    def get_node_ids(self) -> Iterable[int]:
        return self._grid.get_node_ids()

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return self.exchange(list(messages), timeout)  # the real grid gives the ids

    def exchange(self, messages: list[Message], timeout: float | None) -> list[Message]:
        answers = ask_each(self._grid, messages, timeout, self._poll)
        return [
            Message(answer.error, reply_to=asked)
            if answer.has_error()
            else Message(answer.content, reply_to=asked)
            for asked, answer in zip(messages, answers, strict=True)
            if answer is not None
        ]
