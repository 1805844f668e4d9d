"""Every use of a name that Flower keeps private, so that an upgrade can break only this package."""

import sys
from contextlib import suppress

from flwr.app import Message
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["Run", "ensure_task_identity", "is_deployed", "is_simulation", "set_message_id"]

_SERVER_NODE_ID = 1


def ensure_task_identity() -> int:
    """Let this process make messages, as Flower's runtime would, and return its run's id."""
    with suppress(RuntimeError):
        return TaskIdentity.run_id
    TaskIdentity.run_id = TaskIdentity.task_id = 1
    TaskIdentity.node_id = _SERVER_NODE_ID
    return TaskIdentity.run_id


def is_deployed(grid: object) -> bool:
    """Whether it is the grid of a ServerApp whose nodes are real."""
    return _is_flowers("HttpGrid", grid)


def is_simulation(grid: object) -> bool:
    return _is_flowers("InMemoryGrid", grid)


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


def _is_flowers(kind: str, grid: object) -> bool:
    module = sys.modules.get("flwr.superlink.grid")  # slow to import, and loaded if it made one
    return module is not None and isinstance(grid, getattr(module, kind))
