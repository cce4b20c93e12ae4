"""Selects and monitors a PostgreSQL server, and formats its errors without row values."""

import math
import re
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, override

import psycopg

from connectors.databases.watchdog import ServerTimeoutError, Watchdog
from connectors.errors import summarize_error
from connectors.timeouts import LOCK_TIMEOUT_HINT, NETWORK_TIMEOUT_HINT, get_network_timeout

_HOST_LIST = re.compile(r"([^/]*//(?:[^@/]*@)?)([^@/?]*,[^@/?]*)([^?]*)\??(.*)", re.S)
_FAILING_ROW = re.compile(r"Failing row contains \((.*)\)\.?", re.S)
_HINTS = {
    "row-level security": 'To read only the rows that this role may see, set "row_security: true" on the source',
    "connection timeout expired": NETWORK_TIMEOUT_HINT,
    "lock timeout": LOCK_TIMEOUT_HINT,
    "too many connections": 'A read needs 2. Raise the limit, or set "max_connections" on the source',
}


def move_hosts_to_query(url: str) -> str:
    """SQLAlchemy accepts several hosts only as the query parameters `host` and `port`."""
    if not (match := _HOST_LIST.fullmatch(url)):
        return url
    prefix, host_list, path, query = match.groups()
    addresses = [re.split(r":(?=\d+$)", address) for address in host_list.split(",")]
    hosts = ",".join(address[0].strip("[]") for address in addresses)
    ports = ",".join([*address, "5432"][1] for address in addresses)
    return f"{prefix}{path or '/'}?host={hosts}&port={ports}&{query}".rstrip("&")


def get_default_parameters() -> dict[str, str]:
    seconds = str(math.ceil(get_network_timeout()))
    return {"connect_timeout": seconds, "keepalives_idle": seconds, "keepalives_interval": "10"}


@dataclass(frozen=True)
class Server:
    """The one server that a session has reached, of the several that its URL may name."""

    conninfo: str = field(repr=False)
    start_time: str

    @staticmethod
    def from_connection(connection: psycopg.Connection[Any], parameters: Mapping[str, Any]) -> Server:
        info = connection.info
        address = {"host": info.host, "hostaddr": info.hostaddr or None, "port": info.port}
        host_selection = {"load_balance_hosts": None, "target_session_attrs": None}
        conninfo = psycopg.conninfo.make_conninfo(**{**parameters, **address, **host_selection})
        ((start_time,),) = connection.execute("SELECT extract(epoch FROM pg_postmaster_start_time())::text")
        return Server(conninfo, start_time)

    def is_executing(self, backend_pid: int) -> bool:
        """A proxy may route the new connection to another server, which cannot tell. That counts as True."""
        query = (
            "SELECT extract(epoch FROM pg_postmaster_start_time())::text <> %s OR EXISTS (SELECT FROM pg_stat_activity "
            "WHERE pid = %s AND state NOT LIKE 'idle%%' AND wait_event_type IS DISTINCT FROM 'Client')"
        )
        with closing(WatchedConnection.connect(self.conninfo, autocommit=True, prepare_threshold=None)) as connection:
            connection.response_timeout = get_network_timeout() / 2
            try:
                ((is_executing,),) = connection.execute(query, (self.start_time, backend_pid))
            except ServerTimeoutError:  # A pool has accepted the connection, but has no free session.
                return True
        return bool(is_executing)


class WatchedConnection(psycopg.Connection[Any]):
    """Consults its watchdog whenever the socket has not been ready for the network timeout."""

    watchdog: Watchdog | None = None
    response_timeout: float | None = None

    @override
    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().wait(self._wrap_operation(gen), *args, **kwargs)
        except ServerTimeoutError:
            self.pgconn.finish()
            raise

    def _wrap_operation(self, operation: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg resumes an operation several times a second, with 0 if the socket is not ready."""
        timeout, ready_events = self.response_timeout or get_network_timeout(), None
        deadline = time.monotonic() + timeout
        while True:
            try:
                awaited_events = operation.send(ready_events)
            except StopIteration as stop:
                return stop.value
            ready_events = yield awaited_events
            if not ready_events and time.monotonic() < deadline:
                continue
            if self.watchdog and ready_events:
                self.watchdog.record_response()
            elif self.watchdog:
                self.watchdog.check_server()
            elif not ready_events:
                raise ServerTimeoutError
            deadline = time.monotonic() + timeout


def describe_error(error: BaseException) -> str:
    """Return the server's message with its detail, context and hint, but without the values of a rejected row."""
    report = getattr(error, "diag", None)
    if report is None or not report.message_primary:
        return add_hint(summarize_error(error).rpartition("failed: ")[2].removeprefix("FATAL:").strip())
    detail = _FAILING_ROW.sub("", report.message_detail or "")
    context = re.sub(r"^(COPY .*?, line \d+): .*", r"\1", (report.context or "").partition("\n")[0])
    texts = (report.message_primary, detail, context, report.message_hint)
    return add_hint(". ".join(" ".join(text.split()).rstrip(".") for text in texts if text))


def add_hint(message: str) -> str:
    return ". ".join([message, *(hint for cause, hint in _HINTS.items() if cause in message)])


def find_rejected_key(error: psycopg.Error, columns: Sequence[str], key: Sequence[str]) -> str:
    """Return the key of the row in `error`, such as `id = 7`, or an empty string if its values are ambiguous."""
    match = _FAILING_ROW.fullmatch(error.diag.message_detail or "")
    values = match[1].split(", ") if match else []
    if len(values) != len(columns) and not (values and list(key) == columns[:1]):
        return ""
    return ", ".join(f"{name} = {values[columns.index(name)]}" for name in key)
