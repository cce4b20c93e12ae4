"""Reads a SQLite table in rowid order, and splits a large one into ranges that workers read."""

import datetime as dt
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any
from urllib.parse import quote

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch, combine_small_batches
from connectors.databases.catalog import Catalog
from connectors.databases.dbapi import fetch_batches
from connectors.databases.model import ColumnInfo, TableName, TableScan
from connectors.databases.pushdown import ColumnCondition
from connectors.databases.reader import Reader
from connectors.databases.sqlite.catalog import SqliteCatalog
from connectors.databases.sqlite.connection import SqliteConnection
from connectors.databases.sqlite.types import decode_values
from connectors.errors import RunnerError
from connectors.interfaces import Partition
from connectors.limits import PartitioningConfig
from connectors.parameterized_text import BoundValue, Identifier, ParameterizedText, TextParts
from connectors.types.column import SourceColumnType

_ESTIMATED_ROW_BYTES = 64
_MIN_ROWID, _MAX_ROWID = -(2**63), 2**63 - 1
_BINDABLE_TYPES = str | int | float | bytes | None


class _FilterMatches(Struct, frozen=True):
    row_count: int
    min_rowid: int
    max_rowid: int


class SqliteReader(Reader):
    connection: SqliteConnection
    catalog: SqliteCatalog

    def __init__(self, catalog: Catalog) -> None:
        super().__init__(catalog)
        self._filter_matches: dict[ParameterizedText, _FilterMatches] = {}

    def estimate_size_bytes(self, scan: TableScan) -> int:
        if scan.filter:
            return self._find_filter_matches(scan).row_count * _ESTIMATED_ROW_BYTES
        query = "SELECT count(*) FROM sqlite_master WHERE type = 'table'"
        (table_count,) = self.connection.driver.execute(query).fetchone()
        return os.path.getsize(self.connection.file.path) // max(1, int(table_count))

    def supports_pushdown(self, table: TableName) -> bool:
        return self.catalog.has_rowid(table)

    def compile_condition(self, condition: ColumnCondition) -> TextParts | None:
        """A column of any other type, such as a decimal stored as text, is not stored in the order of its values."""
        if condition.column.type == pa.int64():
            return _compile_integer_condition(condition)
        if condition.column.type == pa.float64():
            return condition.compile_sql()
        if condition.column.type != pa.string():
            return None
        # The byte order of UTF-16 is not the order of code points.
        is_utf8 = self.connection.query_value("PRAGMA encoding") == "UTF-8"
        return condition.compile_sql(" COLLATE BINARY") if is_utf8 else None

    def has_mistyped_integers(self, scan: TableScan, column: str) -> bool:
        condition = f"typeof({self.sql.quote_name(column)}) != 'integer'"
        table = self.sql.format_scan_source(scan)
        return bool(self.connection.execute(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1"))

    def find_max_text_timestamp(self, column: Identifier, source: TextParts) -> dt.datetime | None:
        name = self.sql.quote_name(column.name)
        select_list = (
            f"datetime(max(julianday({name}))), count({name}) = count(julianday({name})), "
            f"min({name} LIKE '____-__-__%')"
        )
        query = ParameterizedText((f"SELECT {select_list} FROM ", *source))
        ((max_timestamp, are_all_timestamps, have_all_dates),) = self.connection.execute(query)
        return dt.datetime.fromisoformat(max_timestamp) if are_all_timestamps and have_all_dates else None

    def compile_cursor_comparison(self, column: Identifier, operator: str, value: Any) -> TextParts:
        """Timestamps with a `T` or an offset would be out of order if they were compared as text."""
        if isinstance(value, dt.datetime):
            return "julianday(", column, f") {operator} julianday(", BoundValue(str(value)), ")"
        return super().compile_cursor_comparison(column, operator, value)

    def plan_partitions(self, scan: TableScan, partitioning: PartitioningConfig) -> Iterator[Partition]:
        with self.connection.translate_errors("read", scan.table):
            step = max(1, partitioning.block_bytes // _ESTIMATED_ROW_BYTES)
            if not self._can_split_scan(scan, step):
                yield from super().plan_partitions(scan, partitioning)
                return
            min_rowid, max_rowid = _MIN_ROWID, _MAX_ROWID
            if scan.filter:
                matches = self._find_filter_matches(scan)
                min_rowid, max_rowid = matches.min_rowid, matches.max_rowid
            rowid, start_row = self._find_rowid(scan.table, min_rowid, offset=0), 1
            while rowid is not None and rowid <= max_rowid:
                next_rowid = self._find_rowid(scan.table, rowid, offset=step)
                query = self._compile_range(scan, rowid, max_rowid if next_rowid is None else next_rowid - 1)
                yield _RowidRange(
                    path=self.connection.file.path,
                    lock_holder_pid=os.getpid(),
                    query=self._render_query(query),
                    scan=scan,
                    block_bytes=partitioning.block_bytes,
                    start_row=start_row,
                )
                rowid, start_row = next_rowid, start_row + step

    def _is_in_rowid_order(self, scan: TableScan) -> bool:
        return not scan.query and not scan.where and self.catalog.has_rowid(scan.table)

    def _can_split_scan(self, scan: TableScan, step: int) -> bool:
        """Without a write-ahead log, this session's lock blocks all writers, so workers see the same rows."""
        if scan.limit is not None or not self._is_in_rowid_order(scan):
            return False
        if self.connection.query_value("PRAGMA journal_mode") == "wal":
            return False
        if scan.filter:
            return self._find_filter_matches(scan).row_count > step
        return self._find_rowid(scan.table, _MIN_ROWID, offset=step) is not None

    def _find_filter_matches(self, scan: TableScan) -> _FilterMatches:
        query = self.sql.compile_scan(scan, "count(*), min(_rowid_), max(_rowid_)")
        if query not in self._filter_matches:
            self._filter_matches[query] = _FilterMatches(*self.connection.execute(query)[0])
        return self._filter_matches[query]

    def _find_rowid(self, table: TableName, min_rowid: int, *, offset: int) -> int | None:
        """Return the rowid at `offset` among those from `min_rowid` on, or None if there are fewer."""
        query = f"SELECT _rowid_ FROM {self.sql.format_table(table)} WHERE _rowid_ >= ? ORDER BY 1 LIMIT 1 OFFSET ?"
        row = self.connection.driver.execute(query, (min_rowid, offset)).fetchone()
        return None if row is None else int(row[0])

    def _compile_range(self, scan: TableScan, min_rowid: int, max_rowid: int) -> ParameterizedText:
        parts = self.sql.compile_scan(replace(scan, filter=None)).parts
        parts += (f" WHERE _rowid_ BETWEEN {min_rowid} AND {max_rowid}",)
        if scan.filter:  # "= 1" hides the filter from the planner, which could prefer it to the narrower rowid range.
            parts += (" AND (", *scan.filter.parts, ") = 1")
        return ParameterizedText((*parts, " ORDER BY _rowid_"))

    def _render_query(self, query: ParameterizedText) -> tuple[str, dict[str, Any]]:
        text, values = query.render_with_placeholders(":{}", self.sql.quote_name)
        return text, {
            name: value if isinstance(value, _BINDABLE_TYPES) else str(value) for name, value in values.items()
        }

    def _read_batches(self, scan: TableScan, partitioning: PartitioningConfig) -> Iterator[Batch]:
        query = self.sql.compile_scan(scan)
        if self._is_in_rowid_order(scan):  # An index would make the order depend on the filter and on the columns.
            limit = -1 if scan.limit is None else scan.limit
            parts = self.sql.compile_scan(replace(scan, limit=None)).parts
            query = ParameterizedText((*parts, f" ORDER BY _rowid_ LIMIT {limit}"))
        with closing(self.connection.driver.execute(*self._render_query(query))) as cursor:
            if scan.query:
                source_type = SourceColumnType("", "")
                columns = [ColumnInfo(name, None, source_type, wire_type="blob") for name, *_ in cursor.description]
                scan = replace(scan, columns=columns)
            yield from fetch_batches(cursor.fetchmany, scan, decode_values, partitioning.block_bytes)


class _RowidRange(Struct, frozen=True, kw_only=True):
    path: str
    lock_holder_pid: int
    """Any other process must not request a lock, since it would queue behind a waiting writer."""
    query: tuple[str, dict[str, Any]]
    """The SQL text and its parameters."""
    scan: TableScan
    block_bytes: int
    start_row: int

    def read(self) -> Iterator[Batch]:
        uri = f"file:{quote(self.path)}?{'mode=ro' if self.lock_holder_pid == os.getpid() else 'immutable=1'}"
        try:
            with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as connection:
                fetch_rows = connection.execute(*self.query).fetchmany
                batches = fetch_batches(fetch_rows, self.scan, decode_values, self.block_bytes, self.start_row)
                yield from combine_small_batches(batches, self.block_bytes)
        except sqlite3.Error as error:
            raise RunnerError(f'cannot read "{self.scan.table}" in {self.path}: {error}.') from error


def _compile_integer_condition(condition: ColumnCondition) -> TextParts | None:
    """An INTEGER column may hold fractions, which an operand that was rounded down must not exclude."""
    if condition.operator not in ("<=", "IN"):
        return condition.compile_sql()
    if max(condition.values) == _MAX_ROWID:
        return None
    upper_bound = replace(condition, operator="<", values=(max(condition.values) + 1,)).compile_sql()
    if condition.operator == "<=":
        return upper_bound
    lower_bound = replace(condition, operator=">=", values=(min(condition.values),)).compile_sql()
    is_fraction = ("typeof(", Identifier(condition.column.name), ") = 'real'")
    return (*lower_bound, " AND ", *upper_bound, " AND (", *condition.compile_sql(), " OR ", *is_fraction, ")")
