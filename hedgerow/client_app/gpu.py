"""Tells the ServerApp whether a host can use the run's GPU."""

import sys

from flwr.app import ConfigRecord, RecordDict

from hedgerow.client_app import blocks
from hedgerow.tasks.devices import is_usable


def sight(content: RecordDict) -> RecordDict:
    """`managed` marks an actor of Flower's simulation, whose GPUs Ray hands out."""
    usable = is_usable(str(content[blocks.RUN]["device"]))
    managed = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return RecordDict({blocks.CONFIG: ConfigRecord({"usable": usable, "managed": managed})})
