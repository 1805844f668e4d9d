"""Takes a SuperNode's messages in one long process, where `flower-superexec` starts one each."""

import time
from collections.abc import Callable
from typing import NoReturn

from flwr.app import Context, Message
from flwr.common.constant import SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.protobuf.client import ProtobufClientInterceptor
from flwr.supercore.retry import make_simple_http_retry_invoker
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

_POLL_SECONDS = 0.25


def serve_node(port: int, secret: bytes, answer: Callable[[Message, Context], Message]) -> NoReturn:
    """Answer every message of the SuperNode on this port. The run's FAB is never opened."""
    signing = SuperExecAuthHttpInterceptor(
        master_secret=secret, protected_methods={"/flwr.proto.Runtime/AcquireTask"}
    )
    request = AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP])
    with _client(port, signing) as node:
        while True:
            token = node.AcquireTask(request).token
            time.sleep(_POLL_SECONDS)  # a task appears a moment before its message does
            if token:
                with _client(port, RuntimeTokenHttpInterceptor(token)) as task:
                    _perform(task, answer)


def _perform(task: RuntimeHttpClient, answer: Callable[[Message, Context], Message]) -> None:
    heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(task))
    heartbeat.start()
    message, context, _run, _fab = pull_task_input(task)
    push_message(task, answer(message, context), context)
    heartbeat.stop()
    push_task_output(task, context, SubStatus.COMPLETED, "")


def _client(port: int, interceptor: ProtobufClientInterceptor) -> RuntimeHttpClient:
    return RuntimeHttpClient.from_server_address(
        f"127.0.0.1:{port}",
        True,
        None,
        [interceptor],
        retry_invoker=make_simple_http_retry_invoker(),
    )
