"""`flower-superlink`, with two holes closed.

It takes from a node a message that answers nothing, or that names another sender, and delivers it:
to the ServerApp in place of any reply, or to a node as the server's order. And it serves its
Control API, which runs code, to whoever reaches its port.
"""

import sys
from functools import partial
from hmac import compare_digest
from pathlib import Path

from fastapi import HTTPException, Request, Response, status
from fastapi.middleware import Middleware
from flwr.proto.fleet_pb2 import PushMessagesRequest, PushMessagesResponse
from flwr.server.superlink.linkstate import LinkState
from flwr.superlink import extensions
from flwr.superlink.cli import flower_superlink
from flwr.superlink.servicer.fleet import fleet_handlers
from starlette.types import ASGIApp, Receive, Scope, Send

from hedgerow.flower_private.control import SECRET_HEADER

_SELF_GUARDED = ("/v1/fleet/", "/v1/runtime/")  # by a node's signature, and by a task's token
_push_any = fleet_handlers.push_messages


def push_own_replies(request: PushMessagesRequest, state: LinkState) -> PushMessagesResponse:
    """`request.node` is the one field that the node's signature vouches for."""
    for envelope in (message.metadata for message in request.messages_list):
        if not envelope.reply_to_message_id or envelope.src_node_id != request.node.node_id:
            raise HTTPException(status.HTTP_400_BAD_REQUEST, "a node may send only its own replies")
    return _push_any(request, state)


async def guard(secret: bytes, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "http" and not scope["path"].startswith(_SELF_GUARDED):
        offered = Request(scope).headers.get(SECRET_HEADER, "")
        if not compare_digest(offered.encode(), secret):
            app = Response("only the bundle's owner may do that", status.HTTP_403_FORBIDDEN)
    await app(scope, receive, send)


def main() -> None:
    """The first argument is the file of the Control API's secret, and the rest are Flower's."""
    secret = Path(sys.argv.pop(1)).read_bytes()
    extensions.get_middleware = lambda: (Middleware(lambda app: partial(guard, secret, app)),)
    fleet_handlers.push_messages = push_own_replies
    flower_superlink()


if __name__ == "__main__":
    main()
