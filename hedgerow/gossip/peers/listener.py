"""A site's gRPC server. It lets through to the mailbox only what a neighbour may send."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import grpc

from hedgerow.errors import HedgerowError
from hedgerow.gossip.peers.mailbox import Mailbox
from hedgerow.gossip.peers.transport import (
    HEADER,
    METHOD,
    NO_COMPRESSION,
    SERVICE,
    Credentials,
    Neighbour,
    Terms,
)

LOGGER = logging.getLogger("flwr.hedgerow")

# A neighbour in step calls once a round.
BURST, CALLS_A_ROUND, CALLS_A_SECOND = 50, 2, 20
_SPARE_THREADS, _QUEUED_CALLS, _CALLS_A_CONNECTION = 4, 1024, 4
_STOP_SECONDS = 1.0


class Refusal(Enum):
    STRANGER = "not a neighbour", grpc.StatusCode.PERMISSION_DENIED
    FLOOD = "too many messages", grpc.StatusCode.RESOURCE_EXHAUSTED
    UNREADABLE = "too large, or cut short", grpc.StatusCode.INVALID_ARGUMENT
    OTHER_ATTEMPT = "from another run or attempt", grpc.StatusCode.FAILED_PRECONDITION
    NO_SUCH_ROUND = "from a round after the last", grpc.StatusCode.OUT_OF_RANGE
    OLD_ROUND = "from an old round", grpc.StatusCode.ALREADY_EXISTS


@dataclass
class _Caller:
    node: int
    credit: float = BURST
    credited_at: float = field(default_factory=time.monotonic)
    call: Any = None
    """The call whose message is being read."""

    def spend(self) -> bool:
        now = time.monotonic()
        credit = min(BURST, self.credit + CALLS_A_SECOND * (now - self.credited_at))
        self.credit, self.credited_at = credit - (credit >= 1), now
        return credit >= 1


class Listener:
    def __init__(
        self,
        address: str,
        credentials: Credentials,
        neighbours: Mapping[int, Neighbour],
        terms: Terms,
        mailbox: Mailbox,
        on_old_round: Callable[[int], None],
    ) -> None:
        self._on_old_round = on_old_round
        self._terms, self._mailbox, self._lock = terms, mailbox, threading.Lock()
        self._callers = {n.peer_name.encode(): _Caller(node) for node, n in neighbours.items()}
        self._refusals: Counter[str] = Counter()
        self._logged: set[tuple[Refusal, int | None]] = set()
        # Served as a stream, so that the caller is judged before its message is read.
        offer = grpc.stream_unary_rpc_method_handler(self._serve)
        self._server = grpc.server(
            ThreadPoolExecutor(len(neighbours) + _SPARE_THREADS),
            [grpc.method_handlers_generic_handler(SERVICE, {METHOD: offer})],
            maximum_concurrent_rpcs=_QUEUED_CALLS,
            options=[
                NO_COMPRESSION,
                ("grpc.max_receive_message_length", HEADER.size + terms.model_bytes),
                ("grpc.max_concurrent_streams", _CALLS_A_CONNECTION),
                ("grpc.http2.min_ping_interval_without_data_ms", 1000),
                ("grpc.so_reuseport", 0),
            ],
        )
        tls = grpc.ssl_server_credentials(
            [(credentials.key, credentials.certificate)],
            credentials.authority,
            require_client_auth=True,
        )
        try:
            self._server.add_secure_port(address, tls)
        except RuntimeError as error:
            raise HedgerowError(
                f"cannot listen for neighbours on {address}: the port is taken, the address is "
                "not this machine's, or the site's key does not fit its certificate"
            ) from error
        self._server.start()

    def credit_a_round(self) -> None:
        with self._lock:
            for caller in self._callers.values():
                caller.credit += CALLS_A_ROUND

    def drain_refusals(self) -> dict[str, int]:
        """Count the messages turned away for each reason since the last call."""
        with self._lock:
            counts, self._refusals = self._refusals, Counter()
        return dict(counts)

    def close(self) -> None:
        self._server.stop(_STOP_SECONDS).wait()

    def _serve(self, messages: Iterator[bytes], call: Any) -> bytes:
        names = call.auth_context().get("x509_subject_alternative_name", ())
        caller = next((self._callers[name] for name in names if name in self._callers), None)
        refusal = self._accept(caller, messages, call) if caller else Refusal.STRANGER
        if refusal is None:
            return b""
        reason, code = refusal.value
        with self._lock:
            self._refusals[reason] += 1
            if (case := (refusal, caller.node if caller else None)) not in self._logged:
                self._logged.add(case)
                sender = f"node {caller.node}" if caller else names
                LOGGER.warning("refused a message of %s at %s: %s", sender, call.peer(), reason)
        return bytes(call.abort(code, reason))

    def _accept(self, caller: _Caller, messages: Iterator[bytes], call: Any) -> Refusal | None:
        with self._lock:
            if not caller.spend():
                return Refusal.FLOOD
            unfinished, caller.call = caller.call, call
        if unfinished:
            unfinished.cancel()  # one neighbour holds one thread and one message at most
        try:
            message = next(messages, b"")
        except grpc.RpcError:
            message = b""
        with self._lock:
            if caller.call is call:
                caller.call = None
        if len(message) < HEADER.size:
            return Refusal.UNREADABLE
        attempt, number = HEADER.unpack_from(message)
        if attempt != self._terms.attempt:
            return Refusal.OTHER_ATTEMPT
        if number >= self._terms.rounds.stop:
            return Refusal.NO_SUCH_ROUND
        if self._mailbox.put(caller.node, number, memoryview(message)[HEADER.size :]):
            return None
        self._on_old_round(caller.node)
        return Refusal.OLD_ROUND
