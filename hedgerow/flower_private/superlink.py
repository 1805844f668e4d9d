"""`flower-superlink`, with one hole closed.

It takes from a node a message that answers nothing, or that names another sender, and delivers it:
to the ServerApp in place of any reply, or to a node as the server's order.
"""

from fastapi import HTTPException, status
from flwr.proto.fleet_pb2 import PushMessagesRequest, PushMessagesResponse
from flwr.server.superlink.linkstate import LinkState
from flwr.superlink.cli import flower_superlink
from flwr.superlink.servicer.fleet import fleet_handlers

_push_any = fleet_handlers.push_messages


def push_own_replies(request: PushMessagesRequest, state: LinkState) -> PushMessagesResponse:
    """`request.node` is the one field that the node's signature vouches for."""
    for envelope in (message.metadata for message in request.messages_list):
        if not envelope.reply_to_message_id or envelope.src_node_id != request.node.node_id:
            raise HTTPException(status.HTTP_400_BAD_REQUEST, "a node may send only its own replies")
    return _push_any(request, state)


if __name__ == "__main__":
    fleet_handlers.push_messages = push_own_replies
    flower_superlink()
