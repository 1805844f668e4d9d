"""What a simulation's strategy sees: clients under their present ids, and their traffic."""

from collections import Counter
from collections.abc import Iterable

from flwr.app import ArrayRecord, Message

from hedgerow.grid import SynchronousGrid
from hedgerow.strategies.attributed import answering


class Aliases:
    """A client that has returned k times has the id client + k * clients."""

    def __init__(self, clients: int) -> None:
        self.clients = clients
        self.returns: dict[int, int] = {}

    def of(self, client: int) -> int:
        return client + self.returns.get(client, 0) * self.clients

    def behind(self, node: int) -> int:
        return node % self.clients

    def renew(self, clients: Iterable[int]) -> None:
        self.returns = self.returns | {c: self.returns.get(c, 0) + 1 for c in clients}


class FrontGrid(SynchronousGrid):
    def __init__(self, inner: SynchronousGrid, aliases: Aliases) -> None:
        super().__init__()
        self._inner, self._aliases = inner, aliases
        self.traffic: Counter[str] = Counter()
        """The bytes of arrays sent and received."""

    def get_node_ids(self) -> list[int]:
        return [self._aliases.of(client) for client in self._inner.get_node_ids()]

    def exchange(self, messages: list[Message], timeout: float | None) -> list[Message]:
        if self._aliases.returns:
            replies = self._exchange_renamed(messages, timeout)
        else:
            replies = self._inner.exchange(messages, timeout)
        self.traffic.update(sent=_bytes(messages), received=_bytes(replies))
        return replies

    def _exchange_renamed(self, messages: list[Message], timeout: float | None) -> list[Message]:
        asked = {self._aliases.behind(m.metadata.dst_node_id): m for m in messages}
        renamed = [Message(m.content, c, m.metadata.message_type) for c, m in asked.items()]
        replies = self._inner.send_and_receive(renamed, timeout=timeout)
        return [answering(asked[reply.metadata.src_node_id], reply) for reply in replies]


def _bytes(messages: list[Message]) -> int:
    contents = (message.content for message in messages if message.has_content())
    records = (r for content in contents for r in content.values() if isinstance(r, ArrayRecord))
    return sum(len(array.data) for record in records for array in record.values())
