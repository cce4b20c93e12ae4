"""A connection to a DuckDB file."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from connectors.databases.connection import Connection
from connectors.databases.duckdb.compiler import DdlDialect
from connectors.databases.file_database import DatabaseFile
from connectors.databases.sql_compiler import SqlCompiler
from connectors.duckdb_client import connect_duckdb, describe_duckdb_error, render_statement
from connectors.parameterized_text import ParameterizedText


class DuckDbConnection(Connection):
    needs_watchdog = False

    def _open_connection(self, compiler_class: type[SqlCompiler]) -> None:
        self.sql = compiler_class(DdlDialect())
        self._file = DatabaseFile(self.url.file_path or "", is_writable=self.is_writable)
        self._driver = connect_duckdb(
            self._file.path, read_only=not self.is_writable, memory_limit="1GB", enable_external_access=False
        )
        self._driver.begin()

    @property
    def driver(self) -> Any:
        return self._driver

    def describe_error(self, error: BaseException) -> str:
        return describe_duckdb_error(error)

    def execute(self, statement: str | ParameterizedText, limit: int | None = None) -> list[Any]:
        arguments = (statement,) if isinstance(statement, str) else render_statement(statement)
        return list(self._driver.execute(*arguments).fetchall()[:limit])

    def find_first_row(self, query: str, predicate: Callable[[Any], bool]) -> Any:
        return next(filter(predicate, iter(self._driver.execute(query).fetchone, None)), None)

    def commit(self) -> None:
        self._file.mark_committed()
        self._driver.commit()

    def close(self) -> None:
        with suppress(Exception):
            self._driver.close()
        if hasattr(self, "_file"):
            self._file.remove_uncommitted_paths()
