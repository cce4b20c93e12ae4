"""Plans and reads the partitions of a table scan."""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from msgspec.structs import replace

from connectors.batch.batch import Batch, combine_small_batches
from connectors.databases.catalog import Catalog
from connectors.databases.connection import SqlAlchemyConnection
from connectors.databases.dbapi import fetch_batches
from connectors.databases.model import ColumnInfo, TableName, TableScan
from connectors.databases.pushdown import ColumnCondition, iter_conditions
from connectors.interfaces import InMemoryPartition, Partition
from connectors.limits import MIB, PartitioningConfig
from connectors.parameterized_text import BoundValue, Identifier, ParameterizedText, TextParts
from connectors.predicate import Predicate
from connectors.types.cast import cast_column
from connectors.types.column import Column, SourceColumnType
from connectors.types.python import from_python


class Reader(ABC):
    is_worker_readable = False
    """Whether workers on other machines can read its partitions."""
    is_replayed = False
    """Whether a sink reads from it during a load, so that the session must stay open after the execution."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.connection, self.sql = catalog, catalog.connection, catalog.sql

    def configure_reads(self, *, row_security: bool, max_connections: int | None, worker_count: int) -> None:  # noqa: B027
        """Apply the settings of a source. It is called before anything is read."""

    def lock_scans(self, scans: Sequence[TableScan]) -> bool:
        """Keep the tables of `scans` readable in the snapshot. Returns False if that needs a new session."""
        return True

    def estimate_size_bytes(self, scan: TableScan) -> int:
        """The default is small, because rows that pass through the driver gain little from workers."""
        return MIB // 32

    def plan_partitions(self, scan: TableScan, partitioning: PartitioningConfig) -> Iterator[Partition]:
        """Yield partitions in row order, with at least one batch. By default this process reads them."""
        return (InMemoryPartition([batch]) for batch in self.read_in_session(scan, partitioning))

    def read_in_session(self, scan: TableScan, partitioning: PartitioningConfig) -> Iterator[Batch]:
        """Yield the rows of `scan` from this connection, so they include its uncommitted changes."""
        connection = self.connection
        with connection.translate_errors("read", scan.table):
            batches = combine_small_batches(self._read_batches(scan, partitioning), partitioning.block_bytes)
            yield from connection.watchdog.iterate_items(batches) if connection.needs_watchdog else batches

    @abstractmethod
    def _read_batches(self, scan: TableScan, partitioning: PartitioningConfig) -> Iterator[Batch]:
        """Yield all rows of `scan`, in at least one batch."""

    def supports_pushdown(self, table: TableName) -> bool:
        """Return whether a `filter` or a `limit` on a scan of `table` keeps the row order and cannot fail.

        That is not certain for a view: its plan may change, and a condition may run before the view's own guards.
        """
        return False

    def compile_predicate(self, predicate: Predicate, columns: Sequence[ColumnInfo]) -> ParameterizedText | None:
        """Return SQL that is true at least for the rows that satisfy `predicate`, or None if there is no such SQL."""
        parts: TextParts = ()
        for condition in iter_conditions(predicate, columns):
            if condition_parts := self.compile_condition(condition):
                parts += (" AND ", *condition_parts)
        return ParameterizedText(parts[1:]) if parts else None

    def compile_condition(self, condition: ColumnCondition) -> TextParts | None:
        """Return SQL that is true at least for the rows that satisfy `condition`, or None if that is not certain."""
        return None

    def has_mistyped_integers(self, scan: TableScan, column: str) -> bool:
        """Return whether the integer primary key `column` of `scan` has a value that is not an integer."""
        return False

    def find_max_text_timestamp(self, column: Identifier, source: TextParts) -> dt.datetime | None:
        """Return the latest value of `column`, if the database stores timestamps as text and all values are such."""
        return None

    def compile_cursor_comparison(self, column: Identifier, operator: str, value: Any) -> TextParts:
        return column, f" {operator} ", BoundValue(value)


class SqlAlchemyReader(Reader):
    connection: SqlAlchemyConnection

    def _read_batches(self, scan: TableScan, partitioning: PartitioningConfig) -> Iterator[Batch]:
        with closing(self.connection.open_result(self.sql.compile_scan(scan), stream_results=True)) as result:
            if scan.query:
                names = list(result.keys())
                scan = replace(scan, columns=[ColumnInfo(name, None, SourceColumnType("", "")) for name in names])
            yield from fetch_batches(result.fetchmany, scan, _decode_values, partitioning.block_bytes)


def _decode_values(values: Sequence[Any], info: ColumnInfo) -> Column:
    column = from_python(values)
    return column if info.type is None else Column(cast_column(column, info.type))
