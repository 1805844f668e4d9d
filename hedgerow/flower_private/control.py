"""The SuperLink's Control API, which the `flwr` command wraps at a second a call."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

import httpx
from flwr.app import UserConfig
from flwr.cli.build import build_fab_from_disk
from flwr.common.serde import user_config_to_proto
from flwr.proto import control_pb2 as api
from flwr.proto.fab_pb2 import Fab
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufRequestContext

from hedgerow.errors import HedgerowError

SECRET_HEADER = "hedgerow-secret"


class Control:
    def __init__(self, client: ControlHttpClient) -> None:
        self._client = client

    def nodes(self) -> dict[str, NodeInfo]:
        """The registered nodes, by their public key."""
        nodes = self._client.ListNodes(api.ListNodesRequest()).nodes_info
        return {node.public_key.decode(): node for node in nodes if node.status != "unregistered"}

    def register(self, key: str) -> None:
        self._client.RegisterNode(api.RegisterNodeRequest(public_key=key.encode()))

    def unregister(self, node: int) -> None:
        self._client.UnregisterNode(api.UnregisterNodeRequest(node_id=node))

    def start(self, app: Path, keys: UserConfig) -> int:
        content = build_fab_from_disk(app)
        request = api.StartRunRequest(
            fab=Fab(hash_str=sha256(content).hexdigest(), content=content),
            override_config=user_config_to_proto(keys),
        )
        return self._client.StartRun(request).run_id

    def follow(self, run: int) -> Iterator[str]:
        """Yield what the ServerApp prints, until it ends."""
        for response in self._client.StreamLogs(api.StreamLogsRequest(run_id=run)):
            yield response.log_output

    def failure(self, run: int) -> str | None:
        """Say why a run that has ended did not complete."""
        status = self._client.ListRuns(api.ListRunsRequest(run_id=run)).run_dict[run].status
        return None if status.sub_status == "completed" else status.details or status.sub_status

    def stop(self, run: int) -> None:
        self._client.StopRun(api.StopRunRequest(run_id=run))


@dataclass(frozen=True)
class _Owner:
    secret: str = field(repr=False)

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        context.request.headers[SECRET_HEADER] = self.secret
        return call_next(context)


@contextmanager
def control_at(address: str, authority: bytes, secret: str) -> Iterator[Control]:
    owner = _Owner(secret)
    try:
        with ControlHttpClient.from_server_address(address, False, authority, [owner]) as client:
            yield Control(client)
    except httpx.HTTPStatusError as error:
        raise HedgerowError(f"the SuperLink refused: {error.response.text}") from error
    except httpx.HTTPError as error:
        raise HedgerowError(f"the SuperLink does not answer: {error}") from error
