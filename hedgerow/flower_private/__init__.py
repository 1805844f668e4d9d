"""Every use of a name that Flower keeps private, so that an upgrade can break only this package."""

from contextlib import suppress

from flwr.app import Message
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["Run", "ensure_task_identity", "set_message_id"]

_SERVER_NODE_ID = 1


def ensure_task_identity() -> int:
    """Let this process make messages, as Flower's runtime would, and return its run's id."""
    with suppress(RuntimeError):
        return TaskIdentity.run_id
    TaskIdentity.run_id = TaskIdentity.task_id = 1
    TaskIdentity.node_id = _SERVER_NODE_ID
    return TaskIdentity.run_id


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id
