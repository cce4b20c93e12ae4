"""Reads ranges of pages through ADBC, on any number of connections that share one snapshot."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import adbc_driver_manager as adbc
import adbc_driver_postgresql
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.databases.model import ColumnInfo, TableScan
from connectors.databases.postgres.compiler import compile_set_lock_timeout
from connectors.databases.postgres.server import Server, add_hint
from connectors.databases.watchdog import Watchdog
from connectors.errors import InvalidValueError, RunnerError, summarize_error
from connectors.parameterized_text import quote_identifier
from connectors.timeouts import get_lock_timeout
from connectors.types import arrays
from connectors.types.cast import cast_column
from connectors.types.column import Column, ColumnEncoding
from connectors.types.text_format import TextFormat

SESSION_SETTINGS = (
    "SELECT set_config(name, value, true) "
    "FROM (VALUES ('timezone', 'UTC'), ('datestyle', 'ISO'), ('intervalstyle', 'iso_8601'), "
    "('extra_float_digits', '3'), ('idle_in_transaction_session_timeout', '0'), ('synchronize_seqscans', 'off'), "
    "('array_nulls', 'on'), ('gin_fuzzy_search_limit', '0')) s(name, value)"
)
_PHYSICAL_ORDER_SETTINGS = {"enable_indexscan": "off", "max_parallel_workers_per_gather": "0"}
"""These leave sequential, TID range and bitmap index scans, all of which return rows in the order of their pages."""
_IS_IRREGULAR_ARRAY = "array_dims({0}) NOT LIKE '[1:%' OR array_ndims({0}) > {1}"


@dataclass
class _Backend:
    connection: Any = None
    pid: int = 0


_idle_backends: dict[tuple[str, int], list[_Backend]] = {}
"""The open connections that are waiting for the next range, by snapshot id and process id."""


@dataclass(frozen=True)
class Snapshot:
    server: Server
    id: str
    label: str
    row_security: bool = False

    def read_batches(self, read: Callable[[Any], Iterator[Batch]]) -> Iterator[Batch]:
        """Yield what `read` yields from a connection in this snapshot, under a watchdog."""
        idle_backends = _idle_backends.setdefault((self.id, os.getpid()), [])
        try:
            backend = idle_backends.pop()
        except IndexError:
            backend = _Backend()

        def use_backend() -> Iterator[Batch]:
            try:
                if backend.connection is None:
                    self._connect_backend(backend)
                yield from read(backend.connection)
            except BaseException:
                if backend.connection is not None:
                    backend.connection.close()
                raise
            idle_backends.append(backend)

        return Watchdog(lambda: self.server.is_executing(backend.pid)).iterate_items(use_backend())

    def _connect_backend(self, backend: _Backend) -> None:
        backend.connection = adbc.AdbcConnection(adbc_driver_postgresql.connect(self.server.conninfo))
        commands = (
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            f"SET TRANSACTION SNAPSHOT '{self.id}'",
            f"SET LOCAL row_security = {self.row_security}",
            compile_set_lock_timeout(get_lock_timeout()),
            SESSION_SETTINGS,
        )
        _execute_commands(backend.connection, commands)
        with adbc.AdbcStatement(backend.connection) as statement:
            statement.set_sql_query("SELECT pg_backend_pid()")
            with closing(pa.RecordBatchReader.from_stream(statement.execute_query()[0])) as reader:
                backend.pid = reader.read_all()[0][0].as_py()

    def close_idle_backends(self) -> None:
        for backend in _idle_backends.pop((self.id, os.getpid()), ()):
            backend.connection.close()


class PageRange(Struct, frozen=True, kw_only=True):
    """The rows of `source` that satisfy `condition`. Both are SQL, with their values quoted."""

    snapshot: Snapshot
    scan: TableScan
    source: str
    condition: str
    block_bytes: int
    start_row: int | None = 1
    """The number of its first row, if that is known."""

    def read(self) -> Iterator[Batch]:
        try:
            yield from self.snapshot.read_batches(self._read_batches)
        except (adbc.Error, pa.ArrowException, OSError) as error:
            cause = add_hint(summarize_error(error).rpartition("ERROR:")[2].strip().rstrip("."))
            raise RunnerError(f'cannot read "{self.scan.table}" in {self.snapshot.label}: {cause}.') from error

    @property
    def _array_columns(self) -> list[ColumnInfo]:
        return [info for info in self.scan.columns if info.wire_type.endswith("array")]

    def _compile_query(self) -> str:
        """Select the columns, followed by one flag per array column for the arrays that Arrow cannot represent."""
        expressions = [info.select_template.replace("{}", quote_identifier(info.name)) for info in self.scan.columns]
        for info in self._array_columns:
            max_dimensions = 1 if info.wire_type == "array" else 6
            expressions.append(_IS_IRREGULAR_ARRAY.format(quote_identifier(info.name), max_dimensions))
        query = f"SELECT {', '.join(expressions)} FROM {self.source} WHERE {self.condition}"
        return query if self.scan.limit is None else f"{query} LIMIT {self.scan.limit}"

    def _read_batches(self, connection: Any) -> Iterator[Batch]:
        settings = _PHYSICAL_ORDER_SETTINGS if self.scan.filter or self.scan.limit is not None else {}
        _execute_commands(connection, [f"SET LOCAL {name} = {value}" for name, value in settings.items()])
        with adbc.AdbcStatement(connection) as statement:
            statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(self.block_bytes)})
            statement.set_sql_query(self._compile_query())
            start_row = self.start_row
            with closing(pa.RecordBatchReader.from_stream(statement.execute_query()[0])) as reader:
                for record_batch in arrays.iter_at_least_one_batch(reader):
                    yield self._create_batch(record_batch, start_row).apply_with_error_location(self._decode_batch)
                    if start_row is not None:
                        start_row += record_batch.num_rows
        _execute_commands(connection, [f"SET LOCAL {name} TO DEFAULT" for name in settings])

    def _create_batch(self, record_batch: pa.RecordBatch, start_row: int | None) -> Batch:
        values, column_count = list(map(Column, record_batch.columns)), len(self.scan.columns)
        columns = dict(zip((info.name for info in self.scan.columns), values[:column_count], strict=True))
        flags = dict(zip((info.name for info in self._array_columns), values[column_count:], strict=True))
        return replace(self.scan.create_batch(columns, record_batch.num_rows, start_row), hidden_columns=flags)

    def _decode_batch(self, batch: Batch) -> Batch:
        infos = {info.name: info for info in self.scan.columns}

        def validate_and_decode(name: str, column: Column) -> Column:
            if name in batch.hidden_columns and batch.hidden_columns[name].values.true_count:
                raise InvalidValueError(
                    "the array has more dimensions than declared, or does not start at 1. Cast it to text in a query."
                )
            return replace(decode_column(column, infos[name]), source_type=infos[name].source_type)

        return replace(batch, columns=batch.map_columns(validate_and_decode), hidden_columns={})


def _execute_commands(connection: Any, commands: Sequence[str]) -> None:
    for command in commands:
        with adbc.AdbcStatement(connection) as statement:
            statement.set_sql_query(command)
            statement.execute_update()


def decode_column(column: Column, info: ColumnInfo) -> Column:
    values = column.values
    arrays.validate_finite_dates(values)
    arrays.validate_time_range(values)
    if info.type is None:
        return Column(values, ColumnEncoding.TEXT, TextFormat(requires_decimal=True))
    if info.type == pa.json_():
        return Column(info.type.wrap_array(values))
    if pa.types.is_decimal(info.type):
        try:
            return Column(values.cast(info.type))
        except pa.ArrowInvalid:
            raise InvalidValueError(
                f"{values[0]} is not a number that a decimal can represent. Cast the column to text in a query."
            ) from None
    return Column(cast_column(column, info.type))
