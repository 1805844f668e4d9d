"""The parts of Flower's Grid interface that all our grids share."""

from abc import abstractmethod
from collections.abc import Iterable
from uuid import uuid4

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from hedgerow.flower_private import Run, ensure_task_identity, set_message_id


class SynchronousGrid(Grid):
    """A grid that is defined by one blocking exchange of messages."""

    def __init__(self) -> None:
        self._run = Run.create_empty(ensure_task_identity())
        self._unpulled: dict[str, Message] = {}

    @abstractmethod
    def exchange(self, messages: list[Message], timeout: float | None) -> list[Message]:
        """Deliver the messages, and return the replies that arrive in time."""

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        messages = list(messages)
        for message in messages:
            set_message_id(message, uuid4().hex)
        return self.exchange(messages, timeout) if messages else []

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        messages = list(messages)
        for reply in self.send_and_receive(messages):
            self._unpulled[reply.metadata.reply_to_message_id] = reply
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._unpulled.pop(key) for key in message_ids if key in self._unpulled]

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run
