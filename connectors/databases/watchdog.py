"""Detects a database server that has stopped responding, without a time limit on queries that are still running."""

import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait

from connectors.timeouts import describe_network_timeout, get_network_timeout

_NETWORK_ERROR = re.compile("(?i)unreachable|no route|timed out|timeout expired|can't connect|connection refused")
_MAX_IDLE_PROBES = 2  # One probe may coincide with the end of the query.


class ServerTimeoutError(TimeoutError):
    def __init__(self) -> None:
        super().__init__(describe_network_timeout())


class Watchdog:
    """Monitors one connection.

    After each network timeout without a response, `probe` opens a second connection and returns whether the server
    is still executing the request of the first.
    """

    def __init__(self, probe: Callable[[], bool]) -> None:
        self._probe = probe
        self._idle_probe_count = 0
        self._thread: threading.Thread | None = None
        self.has_timed_out = False

    @property
    def has_abandoned_call(self) -> bool:
        """Whether a thread is still inside the driver, so that the connection must not be used or closed."""
        return self._thread is not None

    def call_function[T](self, function: Callable[[], T]) -> T:
        """Run a blocking driver call in a thread. The calling thread stays able to handle signals."""
        if threading.current_thread() is self._thread:
            return function()
        if self.has_abandoned_call:
            raise ServerTimeoutError
        self._thread, result = _create_thread(function)
        self._thread.start()
        self.record_response()
        while not wait([result], get_network_timeout()).done:
            self.check_server()
        self._thread.join()
        self._thread = None
        return result.result()

    def iterate_items[T](self, items: Iterator[T]) -> Iterator[T]:
        """Yield `items`, none of which may be None, with each step in `call_function`."""
        while (item := self.call_function(lambda: next(items, None))) is not None:
            yield item

    def record_response(self) -> None:
        self._idle_probe_count = 0

    def check_server(self) -> None:
        """Raises `ServerTimeoutError` if the server is unreachable or is not executing the request."""
        thread, result = _create_thread(self._probe)
        thread.start()
        thread.join(get_network_timeout())
        if not result.done() or _NETWORK_ERROR.search(str(result.exception())):
            self._idle_probe_count = _MAX_IDLE_PROBES
        elif result.exception() or result.result():  # An error, such as a connection limit, is a response too.
            self._idle_probe_count = 0
        else:
            self._idle_probe_count += 1
        if self._idle_probe_count >= _MAX_IDLE_PROBES:
            self.has_timed_out = True
            raise ServerTimeoutError


def _create_thread[T](function: Callable[[], T]) -> tuple[threading.Thread, Future[T]]:
    result = Future[T]()

    def run_function() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)

    return threading.Thread(target=run_function, name="runner-watchdog", daemon=True), result
