"""`flower-supernode`, with one fault mended.

If confirming a message fails, as it does when the run has just ended, the SuperNode stops waiting
for the reply but keeps it. From then on it sends each reply only when the next message comes.
"""

import httpx
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, ConfirmMessageReceivedResponse
from flwr.supernode import fleet_http_connection
from flwr.supernode.cli import flower_supernode
from flwr.supernode.fleet_http_client import FleetHttpClient


class ForgivingClient(FleetHttpClient):
    def ConfirmMessageReceived(  # noqa: N802
        self, request: ConfirmMessageReceivedRequest
    ) -> ConfirmMessageReceivedResponse:
        try:
            return super().ConfirmMessageReceived(request)
        except httpx.HTTPError:  # it only lets the SuperLink free the message early
            return ConfirmMessageReceivedResponse()


if __name__ == "__main__":
    vars(fleet_http_connection)["FleetHttpClient"] = ForgivingClient
    flower_supernode()
