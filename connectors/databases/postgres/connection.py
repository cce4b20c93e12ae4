"""The psycopg connection that holds a PostgreSQL transaction or exports a snapshot."""

from typing import Any

import sqlalchemy as sa
from psycopg import sql

from connectors.databases.connection import SqlAlchemyConnection
from connectors.databases.postgres import server
from connectors.databases.postgres.compiler import compile_set_lock_timeout
from connectors.databases.postgres.snapshot import SESSION_SETTINGS, Snapshot
from connectors.timeouts import get_lock_timeout

# The cursor must not advance past a commit that a crash of the server can undo.
_DURABLE_COMMIT = (
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)


class PostgresConnection(SqlAlchemyConnection):
    needs_watchdog = False
    snapshot: Snapshot
    """Set only if the connection is read-only."""

    def _create_engine(self) -> sa.Engine:
        url = server.move_hosts_to_query(self.url.url)
        engine = sa.create_engine(url, poolclass=sa.NullPool, use_native_hstore=False)
        sa.event.listen(engine, "do_connect", lambda dialect, record, args, options: self._connect_driver(**options))
        return engine

    def _connect_driver(self, context: Any = None, **options: Any) -> Any:
        parameters = {**server.get_default_parameters(), **options, "client_encoding": "UTF8"}
        driver = server.WatchedConnection.connect(**parameters, context=context, prepare_threshold=None)
        self._server = server.Server.from_connection(driver, parameters)
        driver.rollback()
        return driver

    def _begin_transaction(self) -> None:
        isolation_level = "READ COMMITTED" if self.is_writable else "REPEATABLE READ READ ONLY"
        self.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation_level}")
        self._backend_pid = self.query_value("SELECT pg_backend_pid()")
        self.driver.watchdog = self.watchdog
        self.execute(SESSION_SETTINGS)
        if self.is_writable:
            self.execute(compile_set_lock_timeout(get_lock_timeout()))
            self.execute(_DURABLE_COMMIT)
        else:
            self.snapshot = Snapshot(self._server, self.query_value("SELECT pg_export_snapshot()"), self.url.label)

    def _is_server_executing(self) -> bool:
        return self._server.is_executing(self._backend_pid)

    def describe_error(self, error: BaseException) -> str:
        return server.describe_error(error)

    def quote_literal(self, value: Any) -> str:
        """Quote `value` with the client library, for statements such as COPY that take no parameters."""
        literal = sql.Literal(value).as_string(self.driver)
        return f"({literal})" if isinstance(value, int | float) else literal

    def close(self) -> None:
        if hasattr(self, "snapshot"):
            self.snapshot.close_idle_backends()
        super().close()
