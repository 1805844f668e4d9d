"""Shows a strategy many logical clients, and packs them onto whatever hosts there are."""

import time
from collections import Counter

from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from hedgerow.client_app import blocks
from hedgerow.errors import HedgerowError
from hedgerow.server_app.grids.base import SynchronousGrid

_POLL_SECONDS = 0.005
_HOST_WAIT_SECONDS = 120


class BlockGrid(SynchronousGrid):
    """Flower's simulation charges for each message, so a host gets one for its whole block."""

    def __init__(self, hosts: Grid, clients: int, run: ConfigRecord) -> None:
        super().__init__()
        self._hosts = hosts
        self._clients = clients
        self._run_record = run
        self._round: object = None
        self._turns: Counter[int] = Counter()

    def get_node_ids(self) -> range:
        return range(self._clients)

    def exchange(self, messages: list[Message], timeout: float | None) -> list[Message]:
        hosts = self._wait_for_hosts()[: len(messages)]
        shares = [messages[index :: len(hosts)] for index in range(len(hosts))]
        sent = [self._block(host, share) for host, share in zip(hosts, shares, strict=True)]
        replies = []
        for share, answer in zip(shares, self._collect(sent, timeout), strict=True):
            if answer is not None:
                replies += _split(answer, share)
        return replies

    def _wait_for_hosts(self) -> list[int]:
        deadline = time.monotonic() + _HOST_WAIT_SECONDS
        while not (hosts := sorted(self._hosts.get_node_ids())):
            if time.monotonic() > deadline:
                raise HedgerowError(f"no SuperNode connected within {_HOST_WAIT_SECONDS} seconds")
            time.sleep(_POLL_SECONDS)
        return hosts

    def _block(self, host: int, share: list[Message]) -> Message:
        contents = {}
        for message in share:
            client, server_round = message.metadata.dst_node_id, round_of(message)
            if server_round != self._round:
                self._round, self._turns = server_round, Counter()
            turn = ConfigRecord({blocks.TURN: self._turns[client]})
            contents[client] = RecordDict({**message.content, blocks.TURN: turn})
            self._turns[client] += 1
        block = blocks.pack(contents)
        block[blocks.RUN] = self._run_record
        return Message(block, host, MessageType.TRAIN)

    def _collect(self, sent: list[Message], timeout: float | None) -> list[Message | None]:
        """Pull each reply by the id that was asked for: the sender that it names can be forged."""
        deadline = time.monotonic() + (timeout or float("inf"))
        ids = [next(iter(self._hosts.push_messages([message])), None) for message in sent]
        answers: list[Message | None] = [None] * len(sent)
        waiting = {index: key for index, key in enumerate(ids) if key}
        while waiting and time.monotonic() < deadline:
            for index, key in list(waiting.items()):
                answers[index] = next(iter(self._hosts.pull_messages([key])), None)
                if answers[index] is not None:
                    del waiting[index]
            if waiting:
                time.sleep(_POLL_SECONDS)
        return answers


def round_of(message: Message) -> object:
    return message.content[blocks.CONFIG]["server-round"]


def _split(answer: Message, share: list[Message]) -> list[Message]:
    """Turn a host's answer into replies from its own clients, and from no others."""
    if answer.has_error():
        return [Message(answer.error, reply_to=message) for message in share]
    contents = blocks.unpack(answer.content)
    return [Message(contents.get(m.metadata.dst_node_id, RecordDict()), reply_to=m) for m in share]
