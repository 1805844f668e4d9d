"""The process that answers for a site's SuperNode, with torch and the data loaded once.

It runs the installed ClientApp, and never the code that a server may put in a run's FAB.
"""

import logging
import sys
from pathlib import Path

from flwr.app import Context, Error, Message

from hedgerow.client_app.assignment import LOGGER
from hedgerow.client_app.handlers import app
from hedgerow.deploy.site import Site
from hedgerow.errors import HedgerowError
from hedgerow.flower_private.runtime import serve_node

_CLIENT_RAISED = 2  # Flower's error code for it


def answer(message: Message, context: Context) -> Message:
    """Only our own errors are spelt out to the server, since others may quote the data."""
    try:
        return app(message, context)
    except HedgerowError as error:
        LOGGER.error("Told the server: %s", error)
        reason = str(error)
    except Exception as error:
        LOGGER.exception("A message failed")
        reason = f"{type(error).__name__}: see its log"
    return Message(Error(_CLIENT_RAISED, reason), reply_to=message)


def main(port: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.getLogger("hedgerow").addHandler(handler)
    serve_node(port, Site(Path.cwd()).secret_file.read_bytes(), answer)


if __name__ == "__main__":
    main(int(sys.argv[1]))
