"""Lets Ctrl-C and SIGTERM stop a run anywhere but in the middle of a record."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stop(KeyboardInterrupt):
    """Either signal. It is no `Exception`, so that no grid takes it for a client's crash."""

    def __init__(self, number: int) -> None:
        self.exit_code = 128 + number


def raise_stop(number: int, _frame: FrameType | None) -> None:
    raise Stop(number)


@contextmanager
def on_stop(handler: Callable[[int, FrameType | None], None] | signal.Handlers) -> Iterator[None]:
    """Handle both signals so for a while, unless whoever started the process ignores them."""
    # Only the main thread is ever interrupted, and Flower's simulation runs its apps in another.
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in _SIGNALS if is_main}
    replaced = {n: was for n, was in before.items() if was not in (signal.SIG_IGN, None)}
    try:
        for number in replaced:
            signal.signal(number, handler)
        yield
    finally:
        for number, was in replaced.items():
            signal.signal(number, was)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold a signal back until the block is done."""
    arrived: list[int] = []
    with on_stop(lambda number, _: arrived.append(number)):
        yield
    if arrived:
        signal.raise_signal(arrived[0])
