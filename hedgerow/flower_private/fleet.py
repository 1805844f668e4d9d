"""The calls that a site makes to the Fleet API before it starts its SuperNode."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, HEARTBEAT_MIN_INTERVAL
from flwr.proto.fleet_pb2 import ActivateNodeRequest, DeactivateNodeRequest
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.error import ApiErrorCode, FlowerError
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from hedgerow.errors import HedgerowError


class RefusedError(HedgerowError):
    """The site and the server do not trust each other, which trying again will not mend."""


class Fleet:
    def __init__(self, client: FleetHttpClient, public_key: bytes) -> None:
        self._client, self._public_key = client, public_key

    def knock(self) -> None:
        """Raise unless the server knows this key. It changes nothing there."""
        try:
            self._activate(heartbeat=0)  # the SuperLink looks up the key, then refuses the interval
        except httpx.HTTPStatusError as error:
            found = FlowerError.from_json(error.response.text)
            if found and found.code == ApiErrorCode.FLEET_NODE_ACTIVATION_FAILED:
                raise RefusedError("the server does not know this key, or revoked it") from error
            if not found or found.code != ApiErrorCode.FLEET_INVALID_HEARTBEAT_INTERVAL:
                raise

    def confirm(self, node: int) -> None:
        """Like `knock`, for a node that is up, and with no complaint in the server's log."""
        beat = SendNodeHeartbeatRequest(
            node=Node(node_id=node), heartbeat_interval=HEARTBEAT_DEFAULT_INTERVAL
        )
        try:
            self._client.SendNodeHeartbeat(beat)
        except httpx.HTTPStatusError as error:
            self.knock()
            raise HedgerowError("the site is connecting anew") from error

    def clear_seat(self, last_node: int) -> int:
        """Return the node's id. A killed node would count as online, and be shut out, for 60 s."""
        try:
            node = self._activate(HEARTBEAT_MIN_INTERVAL)
        except httpx.HTTPStatusError:
            self.knock()
            node = last_node
        try:
            self._client.DeactivateNode(DeactivateNodeRequest(node_id=node))
        except httpx.HTTPStatusError as error:
            raise HedgerowError("a node with this site's key is already connected") from error
        return node

    def _activate(self, heartbeat: float) -> int:
        request = ActivateNodeRequest(public_key=self._public_key, heartbeat_interval=heartbeat)
        return self._client.ActivateNode(request).node_id


@contextmanager
def fleet_at(address: str, authority: bytes, node_key: bytes) -> Iterator[Fleet]:
    key = cast(ec.EllipticCurvePrivateKey, load_ssh_private_key(node_key, None))
    signing = NodeAuthHttpInterceptor(key, key.public_key())
    try:
        with FleetHttpClient.from_server_address(address, False, authority, [signing]) as client:
            yield Fleet(client, public_key_to_bytes(key.public_key()))
    except httpx.HTTPStatusError as error:
        if error.response.status_code == httpx.codes.UNAUTHORIZED:
            raise RefusedError(
                "the server refuses this site's time: its clock may be at most 5 s ahead of the "
                "server's, and 5 minutes behind"
            ) from error
        raise HedgerowError(f"{address} answers {error.response.status_code}") from error
    except httpx.HTTPError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise RefusedError(f"{address} is not this federation's server: {error}") from error
        raise HedgerowError(f"cannot reach the server at {address}: {error}") from error
