"""Shows a strategy many logical clients, and packs them onto whatever hosts there are."""

from collections import Counter
from functools import cache
from typing import cast

from flwr.app import ConfigRecord, Error, Message, MessageType, RecordDict

from hedgerow.client_app import blocks
from hedgerow.grid import SynchronousGrid
from hedgerow.server_app.hosts import Hosts


class BlockGrid(SynchronousGrid):
    """Flower's simulation charges for each message, so a host gets one for its whole block."""

    def __init__(self, hosts: Hosts, clients: int) -> None:
        super().__init__()
        self._hosts = hosts
        self._clients = clients
        self.round = 0
        self._turns: Counter[int] = Counter()

    def get_node_ids(self) -> range:
        return range(self._clients)

    def exchange(self, messages: list[Message], timeout: float | None) -> list[Message]:
        count = min(len(self._hosts.nodes()), len(messages))
        shares = [messages[index::count] for index in range(count)]
        answers = self._hosts.ask(MessageType.TRAIN, list(map(self._block, shares)), timeout)
        replies = []
        for share, answer in zip(shares, answers, strict=True):
            if answer is not None:
                replies += _split(answer, share)
        return replies

    def _block(self, share: list[Message]) -> RecordDict:
        contents, turns = {}, cache(lambda turn: ConfigRecord({blocks.TURN: turn}))
        for message in share:
            client, server_round = message.metadata.dst_node_id, round_of(message)
            if server_round != self.round:
                self.round, self._turns = server_round, Counter()
            turn = turns(self._turns[client])
            contents[client] = RecordDict({**message.content, blocks.TURN: turn})
            self._turns[client] += blocks.ERRAND not in message.content
        return blocks.pack(contents)


def round_of(message: Message) -> int:
    return cast(int, message.content[blocks.CONFIG]["server-round"])


def _split(answer: Message, share: list[Message]) -> list[Message]:
    """Turn a host's answer into replies from its own clients, and from no others."""
    if answer.has_error():
        return [Message(answer.error, reply_to=message) for message in share]
    contents = blocks.unpack(answer.content)
    for name in [*answer.content]:  # Flower keeps a host's last answer, and with it every model
        del answer.content[name]
    replies = []
    for message in share:
        content = contents.get(message.metadata.dst_node_id) or RecordDict()
        if blocks.ERROR in content:
            replies.append(
                Message(Error(0, str(content[blocks.ERROR].get("reason"))), reply_to=message)
            )
        else:
            replies.append(Message(content, reply_to=message))
    return replies
