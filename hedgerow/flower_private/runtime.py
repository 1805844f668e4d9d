"""Takes a SuperNode's messages in one long process, where `flower-superexec` starts one each."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from flwr.app import Context, Message
from flwr.common.constant import SubStatus
from flwr.proto.message_pb2 import PullObjectRequest, PullObjectResponse
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.protobuf.client import ProtobufClientInterceptor
from flwr.supercore.retry import make_simple_http_retry_invoker
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

_POLL_SECONDS = 0.25

Answer = Callable[[Message, Context], Message]


class _AbandonedError(Exception):
    """The SuperNode has gone on to another message."""


class _Task(RuntimeHttpClient):
    is_superseded: Callable[[], bool]

    def PullObject(self, request: PullObjectRequest) -> PullObjectResponse:  # noqa: N802
        """If a run ends while its message is arriving, Flower would wait on it for over an hour."""
        while (part := super().PullObject(request)).object_found and not part.object_available:
            if self.is_superseded():
                raise _AbandonedError
            time.sleep(_POLL_SECONDS)
        return part


def serve_node(port: int, secret: bytes, answer: Answer) -> NoReturn:
    """Answer every message of the SuperNode on this port. The run's FAB is never opened."""
    signing = SuperExecAuthHttpInterceptor(
        master_secret=secret, protected_methods={"/flwr.proto.Runtime/AcquireTask"}
    )
    node, tokens = _connect(port, signing), deque[str]()

    def has_task() -> bool:
        request = AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP])
        if token := node.AcquireTask(request).token:
            tokens.append(token)
        return bool(tokens)

    while True:
        waiting = has_task()
        time.sleep(_POLL_SECONDS)  # a task appears a moment before its message does
        if waiting:
            with _connect(port, RuntimeTokenHttpInterceptor(tokens.popleft())) as task:
                task.is_superseded = has_task
                _perform(task, answer)


def _perform(task: _Task, answer: Answer) -> None:
    heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(task))
    heartbeat.start()
    context, status = None, SubStatus.FAILED
    with suppress(_AbandonedError):
        message, context, _run, _fab = pull_task_input(task)
        push_message(task, answer(message, context), context)
        status = SubStatus.COMPLETED
    heartbeat.stop()
    push_task_output(task, context, status, "")


def _connect(port: int, interceptor: ProtobufClientInterceptor) -> _Task:
    retrying = make_simple_http_retry_invoker()
    return _Task.from_server_address(
        f"127.0.0.1:{port}", True, None, [interceptor], retry_invoker=retrying
    )
