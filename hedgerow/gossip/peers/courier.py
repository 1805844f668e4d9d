"""Carries a site's models to one neighbour, on a thread that nothing else waits for."""

import threading
import time
from collections import deque

import grpc

from hedgerow.errors import quote
from hedgerow.gossip.peers.mailbox import HELD_ROUNDS
from hedgerow.gossip.peers.transport import METHOD, NO_COMPRESSION, SERVICE, Credentials, Neighbour

_RETRY_SECONDS, _RECONNECT_SECONDS, _PING_SECONDS = 0.2, 1, 10
_LAST_TRIES_SECONDS = 3 * _RECONNECT_SECONDS


def dial(neighbour: Neighbour, credentials: Credentials, timeout: float) -> grpc.Channel:
    """Open a channel that only the holder of the neighbour's key can answer."""
    tls = grpc.ssl_channel_credentials(
        credentials.authority, credentials.key, credentials.certificate
    )
    options = [
        NO_COMPRESSION,
        ("grpc.ssl_target_name_override", neighbour.peer_name),
        ("grpc.max_receive_message_length", 0),
        ("grpc.initial_reconnect_backoff_ms", int(1000 * _RETRY_SECONDS)),
        ("grpc.max_reconnect_backoff_ms", 1000 * _RECONNECT_SECONDS),
        # TCP alone can take minutes to notice that a partition has healed.
        ("grpc.keepalive_time_ms", 1000 * _PING_SECONDS),
        ("grpc.keepalive_timeout_ms", int(1000 * max(timeout, _PING_SECONDS))),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_http_proxy", 0),
        ("grpc.service_config_disable_resolution", 1),
    ]
    return grpc.secure_channel(f"dns:///{neighbour.address}", tls, options)


class Courier:
    def __init__(self, neighbour: Neighbour, credentials: Credentials, timeout: float) -> None:
        self._channel, self._timeout = dial(neighbour, credentials, timeout), timeout
        self._offer = self._channel.unary_unary(f"/{SERVICE}/{METHOD}")
        self._waiting: deque[bytes] = deque(maxlen=HELD_ROUNDS)
        self._changed, self._closed = threading.Condition(), False
        self._latest: bytes | None = None
        self._failed_at = 0.0
        self.failure: str | None = None
        """Why the latest message did not arrive, if it did not."""
        self._thread = threading.Thread(target=self._carry, daemon=True)
        self._thread.start()

    def send(self, message: bytes) -> None:
        with self._changed:
            self._waiting.append(message)
            self._latest = message
            self._changed.notify_all()

    def repeat(self) -> None:
        """Send the latest message again, but only once: a neighbour that restarts has lost it."""
        with self._changed:
            if self._latest and not self._waiting:
                self.send(self._latest)
                self._latest = None

    def flush(self, since: float) -> None:
        """Wait until all has arrived, the neighbour keeps failing, or a timeout has passed."""
        with self._changed:
            self._changed.wait_for(
                lambda: not self._waiting or self._failed_at > since + _LAST_TRIES_SECONDS,
                since + self._timeout - time.monotonic(),
            )

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._channel.close()
        self._thread.join()

    def _carry(self) -> None:
        while (message := self._next()) is not None:
            self.failure = self._deliver(message)
            with self._changed:
                if self.failure:
                    self._failed_at = time.monotonic()
                elif self._waiting[0] is message:
                    self._waiting.popleft()
                self._changed.notify_all()
                if self.failure:
                    self._changed.wait_for(lambda: self._closed, _RETRY_SECONDS)

    def _next(self) -> bytes | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            return None if self._closed else self._waiting[0]

    def _deliver(self, message: bytes) -> str | None:
        try:
            self._offer(message, timeout=self._timeout)
        except grpc.RpcError as error:
            # After a restart, the neighbour may have had this round already.
            if error.code() != grpc.StatusCode.ALREADY_EXISTS:
                return quote(error.details())
        except ValueError:  # gRPC's word for a channel that was closed meanwhile
            return "closed"
        return None
