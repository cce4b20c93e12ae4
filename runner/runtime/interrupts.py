"""Keeps one signal from interrupting the commit."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def defer_first_interrupt() -> Iterator[None]:
    """Ignore the first SIGINT or SIGTERM within the block. A second signal has its usual effect."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handlers: dict[int, Callable[..., object] | int | None] = {}

    def restore_handlers(*_: object) -> None:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)

    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) is not None:
            previous_handlers[number] = signal.signal(number, restore_handlers)
    try:
        yield
    finally:
        restore_handlers()
