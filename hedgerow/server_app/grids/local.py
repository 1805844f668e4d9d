"""A grid that calls a ClientApp in this process, with no Ray and no polling."""

import copy
import time

from flwr.app import Context, Error, Message, RecordDict, UserConfig
from flwr.clientapp import ClientApp

from hedgerow.grid import SynchronousGrid

_FIRST_NODE_ID = 2  # 1 is the server's
_CLIENT_RAISED = 2  # Flower's error code for it


class LocalGrid(SynchronousGrid):
    """Nodes run one after another. None can be interrupted, but a late reply is discarded."""

    def __init__(
        self, app: ClientApp, nodes: int = 1, run_config: UserConfig | None = None
    ) -> None:
        super().__init__()
        self._app = app
        self._contexts = {
            node: Context(
                self.run.run_id,
                node,
                node_config={"partition-id": partition, "num-partitions": nodes},
                state=RecordDict(),
                run_config=dict(run_config or {}),
            )
            for partition, node in enumerate(range(_FIRST_NODE_ID, _FIRST_NODE_ID + nodes))
        }

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def exchange(self, messages: list[Message], timeout: float | None) -> list[Message]:
        replies = []
        for message in messages:
            began = time.monotonic()
            try:
                reply = self._app(_detached(message), self._contexts[message.metadata.dst_node_id])
            except Exception as error:  # as in Flower, a crash is that node's reply
                reply = Message(Error(_CLIENT_RAISED, repr(error)), reply_to=message)
            if timeout is None or time.monotonic() - began <= timeout:
                replies.append(reply)
        return replies


def _detached(message: Message) -> Message:
    """Copy a message's records, which strategies share between nodes and apps may edit."""
    detached = copy.copy(message)
    detached.content = RecordDict({key: record.copy() for key, record in message.content.items()})
    return detached
