"""A connection to MySQL or MariaDB, with session settings that keep results exact."""

import math
import os
import tempfile
import threading
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from connectors.databases.connection import SqlAlchemyConnection
from connectors.databases.mysql.tls import is_tls_option, parse_tls_options
from connectors.errors import RunnerError
from connectors.timeouts import get_lock_timeout

_STRICT_SQL_MODE = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION"
_SESSION_SETTINGS = {
    "time_zone": "'+00:00'",
    "net_write_timeout": 86400,
    "autocommit": 0,
    "sql_select_limit": 2**64 - 1,
    "max_error_count": 64,
    "sql_notes": 1,
    "sql_auto_is_null": 0,
    "sql_safe_updates": 0,
    "unique_checks": 1,
    "check_constraint_checks": 1,
    "group_concat_max_len": 2**30,
}
"""Each is set if the server has it, since another value could change a result."""
_VALUE_CHANGING_MODES = ("PAD_CHAR_TO_FULL_LENGTH", "EMPTY_STRING_IS_NULL")


class MySqlConnection(SqlAlchemyConnection):
    has_lower_case_table_names = False
    _connection_id = 0
    _server_name: str | None = None
    _upload_directory: tempfile.TemporaryDirectory[str] | None = None

    @property
    def is_mariadb(self) -> bool:
        return bool(getattr(self.sql.dialect, "is_mariadb", False))

    @property
    def upload_path(self) -> str:
        """A file path that LOAD DATA LOCAL may read. Only a writable connection has one."""
        assert self._upload_directory
        return os.path.join(os.path.realpath(self._upload_directory.name), "rows")

    def _create_engine(self) -> sa.Engine:
        url = sa.make_url(self.url.url)
        options, self._requires_tls = parse_tls_options(url.query)
        options |= {"charset": "utf8mb4", "collation": "utf8mb4_general_ci", "buffered": False, "autocommit": False}
        if self.is_writable:  # The server may request files in this directory only.
            self._upload_directory = tempfile.TemporaryDirectory(prefix="runner-")
            options["allow_local_infile_in_path"] = os.path.dirname(self.upload_path)
        url = url.difference_update_query(list(filter(is_tls_option, url.query)))
        engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args=options)
        dialect: Any = engine.dialect  # Its reflection of keys fails on an unknown column type.
        dialect.ischema_names = {"vector": sa.VARBINARY, **dialect.ischema_names}
        return engine

    def _begin_transaction(self) -> None:
        self.execute("SET SESSION sql_select_limit = 1000")
        if self._requires_tls and not self.execute("SHOW SESSION STATUS LIKE 'Ssl_cipher'")[0][1]:
            raise RunnerError(f"the URL requires TLS, but {self.url.label} does not offer it. Enable it on the server.")
        names = ", ".join(f"'{name}'" for name in _SESSION_SETTINGS)
        supported_names = self.query_column(f"SHOW SESSION VARIABLES WHERE variable_name IN ({names})")
        self.execute("SET " + ", ".join(f"{name} = {_SESSION_SETTINGS[name]}" for name in supported_names))
        ((self._connection_id, self._server_name, sql_mode, self.has_lower_case_table_names),) = self.execute(
            "SELECT connection_id(), @@hostname, @@sql_mode, @@lower_case_table_names"
        )
        seconds = math.ceil(get_lock_timeout())
        self.execute(f"SET lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}")
        if self.is_writable:  # Disabled foreign keys do not cascade. The loader validates them instead.
            self.execute(f"SET foreign_key_checks = 0, sql_mode = '{_STRICT_SQL_MODE}'")
            self.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        else:
            modes = ",".join(mode for mode in sql_mode.split(",") if mode not in _VALUE_CHANGING_MODES)
            self.execute(f"SET sql_mode = '{modes}'")
            self.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    def _is_server_executing(self) -> bool:
        """A proxy may route the new connection to another server, which cannot tell. That counts as True."""
        query = (
            "SELECT @@hostname, count(*) FROM information_schema.processlist "
            f"WHERE id = {self._connection_id} AND command <> 'Sleep' "
            "AND coalesce(state, '') NOT IN ('Writing to net', 'Sending to client', 'Reading from net') LIMIT 1"
        )
        with self._engine.connect() as connection:
            ((server_name, thread_count),) = connection.exec_driver_sql(query).all()
        return bool(thread_count) or self._server_name not in (None, server_name)

    def _kill_connection(self) -> None:
        with suppress(Exception), self._engine.connect() as connection:
            if connection.exec_driver_sql("SELECT @@hostname LIMIT 1").scalar() == self._server_name:
                connection.exec_driver_sql(f"KILL {self._connection_id}")

    def close(self) -> None:
        if self.watchdog.has_abandoned_call and self._connection_id:  # The statement would continue, with its locks.
            thread = threading.Thread(target=self._kill_connection, daemon=True)
            thread.start()
            thread.join(timeout=1)
        super().close()
        if self._upload_directory:
            self._upload_directory.cleanup()
