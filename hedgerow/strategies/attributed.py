"""Ties each reply to the message that was sent, since the sender that it names can be forged."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from math import inf
from threading import Thread

from flwr.app import Error, Message
from flwr.serverapp import Grid

from hedgerow.flower_private import is_deployed
from hedgerow.grid import SynchronousGrid

_POLLS_A_SECOND = 20


class Asked:
    """A message on its way. Its reply is pulled by its id, and bears the id of the node asked.

    A pull lasts for as long as the sender withholds its upload, so each has a thread of its own.
    `lost` may give a reason why no reply can come any more.
    """

    def __init__(
        self,
        grid: Grid,
        message: Message,
        timeout: float | None,
        poll: float,
        lost: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._grid, self._message, self._poll, self._lost = grid, message, poll, lost
        self._deadline = time.monotonic() + (timeout or inf)
        self._reply: Future[Message | None] = Future()
        try:
            key = next(iter(grid.push_messages([message])), None)
        except Exception:
            grid.get_node_ids()  # if the run was stopped meanwhile, this raises that instead
            raise
        if key:
            Thread(target=self._watch, args=[key], daemon=True).start()
        else:
            self._settle(None)

    def done(self) -> bool:
        if not self._reply.done():
            if time.monotonic() >= self._deadline:
                self._settle(None)
            elif reason := self._lost():
                self._settle(self._failed(reason))
        return self._reply.done()

    def wait(self, until: float) -> bool:
        """Return whether it is done by this time of `time.monotonic`."""
        while not self.done() and (left := until - time.monotonic()) > 0:
            wait([self._reply], min(left, self._poll))
        return self._reply.done()

    def reply(self) -> Message | None:
        """Wait for it. None stands for no reply in time."""
        self.wait(inf)
        return self._reply.result()

    def _settle(self, reply: Message | None) -> None:
        with suppress(InvalidStateError):  # the first outcome stands
            self._reply.set_result(reply)

    def _watch(self, key: str) -> None:
        try:
            while not self.done():
                if (reply := self._pull(key)) is None:
                    time.sleep(self._poll)
                else:
                    self._settle(reply)
        except BaseException as error:  # as which Flower raises that the run was stopped
            with suppress(InvalidStateError):
                self._reply.set_exception(error)

    def _pull(self, key: str) -> Message | None:
        try:
            # A stock SuperLink adds to any pull what a node has sent unasked.
            pulled = self._grid.pull_messages([key])
            answer = next((m for m in pulled if m.metadata.reply_to_message_id == key), None)
            return None if answer is None else answering(self._message, answer)
        except Exception as error:  # Flower raises whatever unpacking a sender's bytes raises
            self._grid.get_node_ids()  # if the grid is at fault and not the sender, this raises
            return self._failed(f"its reply is unreadable: {error!r}")

    def _failed(self, reason: str) -> Message:
        return Message(Error(0, reason), reply_to=self._message)


def answering(asked: Message, answer: Message) -> Message:
    """Return what `answer` says as a reply to `asked`, whoever it claims to be from."""
    if answer.has_error():
        return Message(answer.error, reply_to=asked)
    return Message(answer.content, reply_to=asked)


def spread(poll: float, nodes: int) -> float:
    """The seconds between one node's polls, such that many nodes do not flood the SuperLink."""
    return max(poll, nodes / _POLLS_A_SECOND)


def ask_each(
    grid: Grid, messages: list[Message], timeout: float | None, poll: float
) -> list[Message | None]:
    """Return each message's reply. None stands for no reply in time."""
    return [asked.reply() for asked in [Asked(grid, m, timeout, poll) for m in messages]]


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
        replies = ask_each(self._grid, messages, timeout, spread(self._poll, len(messages)))
        return [reply for reply in replies if reply is not None]


def attributed(grid: Grid) -> Grid:
    """In a simulation nobody can forge a sender or spoil a pull, and polling would only slow it."""
    return AttributedGrid(grid) if is_deployed(grid) else grid
