"""Executes statements on one database connection, and translates the driver's errors."""

import re
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from connectors.databases.model import TableName
from connectors.databases.sql_compiler import SqlCompiler
from connectors.databases.url import DatabaseUrl
from connectors.databases.watchdog import Watchdog
from connectors.errors import RunnerError, summarize_error
from connectors.parameterized_text import ParameterizedText
from connectors.timeouts import LOCK_TIMEOUT_HINT


class Connection(ABC):
    """An open connection in a transaction. If `is_writable` is False, the transaction is a read-only snapshot."""

    sql: SqlCompiler
    needs_watchdog = True
    """False if there is no server, or if the dialect monitors its own socket."""
    affected_row_count = -1
    """The number of rows that the last `execute` wrote, without those that triggers wrote. -1 if it is unknown."""

    def __init__(self, url: DatabaseUrl, compiler_class: type[SqlCompiler], *, is_writable: bool) -> None:
        self.url, self.is_writable = url, is_writable
        self.watchdog = Watchdog(self._is_server_executing)
        hint = "" if url.file_path else " Check the URL and the credentials, and that the server is up."
        try:
            with self.translate_errors("connect to", hint=hint):
                self.call_with_watchdog(lambda: self._open_connection(compiler_class))
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def _open_connection(self, compiler_class: type[SqlCompiler]) -> None:
        """Connect, set `sql` to an instance of `compiler_class`, and begin the transaction."""

    @property
    @abstractmethod
    def driver(self) -> Any:
        """The driver's own connection object."""

    @abstractmethod
    def execute(self, statement: str | ParameterizedText, limit: int | None = None) -> list[Any]:
        """Execute `statement` and return its rows, or only the first `limit`."""

    @abstractmethod
    def find_first_row(self, query: str, predicate: Callable[[Any], bool]) -> Any:
        """Return the first row of `query` for which `predicate` is true, or None."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Discard uncommitted changes and disconnect. It is also called if `_open_connection` fails."""

    def query_value(self, query: str | ParameterizedText) -> Any:
        """Return the first value of the first row of `query`."""
        return self.execute(query)[0][0]

    def query_column(self, query: str | ParameterizedText) -> list[Any]:
        """Return the first value of each row of `query`."""
        return [row[0] for row in self.execute(query)]

    def call_with_watchdog[T](self, function: Callable[[], T]) -> T:
        """Call a `function` that blocks on the server. Raises `ServerTimeoutError` if the server stops responding."""
        return self.watchdog.call_function(function) if self.needs_watchdog else function()

    def _is_server_executing(self) -> bool:
        """Return whether the server is executing this connection's request. The watchdog calls it in a thread."""
        return True

    @contextmanager
    def translate_errors(self, operation: str, table: TableName | None = None, *, hint: str = "") -> Iterator[None]:
        """Convert any other exception to a `RunnerError` of the form "cannot OPERATION TABLE in DATABASE: cause"."""
        try:
            with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):
                yield
        except RunnerError:
            raise
        except Exception as error:
            cause = self.describe_error(getattr(error, "orig", None) or error).rstrip(".")
            subject = f'"{table}" in {self.url.label}' if table else self.url.label
            # The text of a driver's error may contain a whole row, so only its traceback is kept for --verbose.
            summary = RuntimeError(f"{type(error).__name__}: {cause}").with_traceback(error.__traceback__)
            raise RunnerError(f"cannot {operation} {subject}: {cause}.{hint}") from summary

    def describe_error(self, error: BaseException) -> str:
        """Return the message of a driver's `error` in one line."""
        return add_lock_timeout_hint(summarize_error(error))


def add_lock_timeout_hint(message: str) -> str:
    return f"{message}. {LOCK_TIMEOUT_HINT}" if re.search("lock timeout|Lock wait timeout", message) else message


class SqlAlchemyConnection(Connection):
    snapshot_isolation_level = "REPEATABLE READ"

    def _open_connection(self, compiler_class: type[SqlCompiler]) -> None:
        try:
            self._engine = self._create_engine()
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            raise RunnerError(
                f"cannot connect to {self.url.label}: {summarize_error(error)}. "
                f"Check the URL, or install {self.url.dialect_entry.driver_packages}."
            ) from None
        self._engine.hide_parameters = True
        self.sql = compiler_class(self._engine.dialect)
        self.sqlalchemy = self._engine.connect()
        self._begin_transaction()

    def _create_engine(self) -> sa.Engine:
        return sa.create_engine(self.url.url, poolclass=sa.NullPool)

    def _begin_transaction(self) -> None:
        if not self.is_writable:
            with suppress(sa.exc.ArgumentError, NotImplementedError, AssertionError):  # The dialect has no such level.
                self.sqlalchemy.execution_options(isolation_level=self.snapshot_isolation_level)

    def _is_server_executing(self) -> bool:
        """No portable query shows a session's activity, so any server that accepts a connection counts as active."""
        self._engine.connect().close()
        return True

    @property
    def driver(self) -> Any:
        return self.sqlalchemy.connection.driver_connection

    def execute(self, statement: str | ParameterizedText, limit: int | None = None) -> list[Any]:
        def fetch_rows() -> list[Any]:
            with closing(self.open_result(statement)) as result:
                if not result.returns_rows:
                    self.affected_row_count = result.rowcount
                    return []
                return list(result.fetchmany(limit) if limit else result)

        return self.call_with_watchdog(fetch_rows)

    def find_first_row(self, query: str, predicate: Callable[[Any], bool]) -> Any:
        def search_result() -> Any:
            with closing(self.open_result(query)) as result:
                match = next(filter(predicate, result), None)
                deque(result, maxlen=0)  # MySQL's driver cannot close a result that has unread rows.
                return match

        return self.call_with_watchdog(search_result)

    def open_result(self, statement: str | ParameterizedText, **options: Any) -> sa.CursorResult[Any]:
        """Execute `statement` with SQLAlchemy's execution `options`, without the watchdog."""

        def escape_colons(text: str) -> str:
            return text.replace(":", r"\:")

        if isinstance(statement, str):
            return self.sqlalchemy.execute(sa.text(escape_colons(statement)), execution_options=options)
        text, values = statement.render_with_placeholders(
            ":{}", lambda name: escape_colons(self.sql.quote_name(name)), escape_colons
        )
        return self.sqlalchemy.execute(sa.text(text).bindparams(**values), execution_options=options)

    def call_inspector[T](self, function: Callable[[sa.Inspector], T]) -> T:
        """Call `function` with a new inspector, since an inspector caches its results."""
        return self.call_with_watchdog(lambda: function(sa.inspect(self.sqlalchemy)))

    def commit(self) -> None:
        self.call_with_watchdog(self.sqlalchemy.commit)

    def close(self) -> None:
        if self.watchdog.has_abandoned_call:
            return
        with suppress(Exception):
            self.sqlalchemy.invalidate()
        with suppress(Exception):
            self._engine.dispose()
