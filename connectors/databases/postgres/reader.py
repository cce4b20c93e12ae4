"""Splits a PostgreSQL table into ranges of pages, which workers read in parallel."""

import dataclasses
import json
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.databases.dbapi import fetch_batches
from connectors.databases.model import ColumnInfo, TableName, TableScan
from connectors.databases.postgres.catalog import PostgresCatalog
from connectors.databases.postgres.connection import PostgresConnection
from connectors.databases.postgres.generic import GenericPostgresReader
from connectors.databases.postgres.locks import is_snapshot_readable
from connectors.databases.postgres.snapshot import PageRange, decode_column
from connectors.databases.postgres.types import BINARY_TYPES
from connectors.databases.pushdown import ColumnCondition
from connectors.interfaces import InMemoryPartition, Partition
from connectors.limits import PartitioningConfig
from connectors.parameterized_text import TextParts, quote_identifier
from connectors.types.column import Column

_PAGE_BYTES = 8192
_CONNECTIONS_PER_WORKER = 4  # A Python step may start this many processes for each core.
_FREE_CONNECTION_COUNT = (
    "SELECT least(nullif(rolconnlimit, -1) - (SELECT count(*) FROM pg_stat_activity WHERE usesysid = r.oid), "
    "nullif(datconnlimit, -1) - (SELECT count(*) FROM pg_stat_activity WHERE datid = d.oid)) "
    "FROM pg_roles r, pg_database d WHERE rolname = session_user AND datname = current_database()"
)


class PostgresReader(GenericPostgresReader):
    connection: PostgresConnection
    catalog: PostgresCatalog
    is_worker_readable = True
    _thread_count: int | None = None
    """The number of connections that may read at once, if that is too few for each worker to open its own."""

    def configure_reads(self, *, row_security: bool, max_connections: int | None, worker_count: int) -> None:
        super().configure_reads(row_security=row_security, max_connections=max_connections, worker_count=worker_count)
        self.connection.snapshot = dataclasses.replace(self.connection.snapshot, row_security=row_security)
        free_count = self.connection.query_value(_FREE_CONNECTION_COUNT)
        limits = [] if free_count is None else [free_count]
        if max_connections is not None:
            limits.append(max_connections - 1)
        if limits and min(limits) < _CONNECTIONS_PER_WORKER * worker_count:
            self._thread_count, self.is_worker_readable = max(1, min(*limits, worker_count)), False

    def lock_scans(self, scans: Sequence[TableScan]) -> bool:
        for scan in scans:
            with self.connection.translate_errors("read", scan.table):
                self._execute_raw(f"SELECT FROM {self._format_source(scan)} LIMIT 0")
        return is_snapshot_readable(self.connection)

    def estimate_size_bytes(self, scan: TableScan) -> int:
        min_bytes = super().estimate_size_bytes(scan)
        if scan.query:
            return min_bytes
        if plan := self._find_index_plan(scan):
            return min_bytes + int(plan["Plan Rows"] * plan["Plan Width"])
        return min_bytes + self.catalog.measure_table(scan.table)[0]

    def supports_pushdown(self, table: TableName) -> bool:
        return self.catalog.matches_condition(table, "relkind IN ('r', 'p', 'm')")

    def compile_condition(self, condition: ColumnCondition) -> TextParts | None:
        """NaN is greater than every number here, which only lets more rows through."""
        column = condition.column
        is_builtin = column.wire_type in BINARY_TYPES and not column.source_type.enum_labels
        if not is_builtin and column.wire_type not in ("numeric", "uuid"):
            return None
        if column.type == pa.string():
            # Identical strings are equal in every collation, but their order depends on it.
            is_utf8 = self.connection.driver.info.parameter_status("server_encoding") == "UTF8"
            if condition.operator != "IN" or not (is_utf8 or all(map(str.isascii, condition.values))):
                return None
        return condition.compile_sql()

    def plan_partitions(self, scan: TableScan, partitioning: PartitioningConfig) -> Iterator[Partition]:
        ranges = self._plan_ranges(scan, partitioning)
        if scan.limit is not None:
            return _read_until_limit(ranges, scan.limit)
        return ranges if self._thread_count is None else _read_in_threads(ranges, self._thread_count)

    def _read_batches(self, scan: TableScan, partitioning: PartitioningConfig) -> Iterator[Batch]:
        with closing(self.connection.open_result(self.sql.compile_scan(scan), stream_results=True)) as result:
            yield from fetch_batches(result.fetchmany, scan, _decode_values, partitioning.block_bytes)

    def _plan_ranges(self, scan: TableScan, partitioning: PartitioningConfig) -> Iterator[Partition]:
        with self.connection.translate_errors("read", scan.table):
            full_range = self._create_full_range(scan, partitioning)
            total_bytes, max_bytes = (0, 0) if scan.query or scan.where else self.catalog.measure_table(scan.table)
            page_count = max_bytes // _PAGE_BYTES
            step = max(1, page_count)
            if page_count and (self.sql.dialect.server_version_info or (0,)) >= (14,):  # It has TID range scans.
                step = max(1, partitioning.partition_bytes * page_count // total_bytes)
            start_pages: Sequence[int] = range(0, page_count, step)
            if len(start_pages) > 1 and self._find_index_plan(scan):
                start_pages = self._find_matching_ranges(full_range, start_pages[-1], step)
        # A query or a view cannot be split, and may be of any size. Page ranges would hide the index of a cursor.
        if not page_count:
            for batch in full_range.read():
                yield InMemoryPartition([batch])
        for start in start_pages:
            conditions = [f"({full_range.condition})"]
            if start > 0:
                conditions.append(f"ctid >= '({start},0)'")
            if start + step < page_count:
                conditions.append(f"ctid < '({start + step},0)'")
            yield replace(full_range, condition=" AND ".join(conditions), start_row=None if start else 1)

    def _create_full_range(self, scan: TableScan, partitioning: PartitioningConfig) -> PageRange:
        source, condition = self._format_source(scan), self._format_condition(scan)
        if scan.query:
            result = self._execute_raw(f"SELECT * FROM {source} LIMIT 0", binary=True).pgresult
            scan = replace(scan, columns=self.catalog.types.describe_result(result))
            scan.validate_unique_names()
        return PageRange(
            snapshot=self.connection.snapshot,
            scan=replace(scan, query=None, where=None),
            source=source,
            condition=condition,
            block_bytes=partitioning.block_bytes,
        )

    def _find_index_plan(self, scan: TableScan) -> dict[str, Any] | None:
        """Return the server's plan for `scan` if it has a filter and needs no sequential scan."""
        if not scan.filter:
            return None
        source, condition = self._format_source(scan), self._format_condition(scan)
        query = f"EXPLAIN (FORMAT JSON) SELECT {self.sql.format_select_list(scan)} FROM {source} WHERE {condition}"
        plan: dict[str, Any] = self._execute_raw(query).fetchone()[0][0]["Plan"]
        return None if '"Seq Scan"' in json.dumps(plan) else plan

    def _find_matching_ranges(self, full_range: PageRange, last_start_page: int, step: int) -> list[int]:
        """Return the first page of each range that has a matching row, or of one range if no row matches."""
        rows = self._execute_raw(
            f"SELECT DISTINCT (ctid::text::point)[0]::bigint / {step} "
            f"FROM {full_range.source} WHERE {full_range.condition}"
        )
        return sorted({min(index * step, last_start_page) for (index,) in rows}) or [0]

    def _format_source(self, scan: TableScan) -> str:
        if scan.query:
            query = scan.query.render_sql(self.connection.quote_literal, quote_identifier, empty_list_as_array=True)
            return f"({query}\n) q"
        return self.sql.format_scan_source(scan)

    def _format_condition(self, scan: TableScan) -> str:
        condition = scan.where or scan.filter
        return condition.render_sql(self.connection.quote_literal, quote_identifier) if condition else "true"

    def _execute_raw(self, query: str, **options: Any) -> Any:
        """Execute `query` on the driver, without any substitution of parameters."""
        return self.connection.driver.execute(query.encode(), **options)


def _decode_values(values: Sequence[Any], info: ColumnInfo) -> Column:
    """Convert the driver's values to the column that a page range would have."""
    text_type = pa.list_(pa.string()) if info.wire_type == "array" else pa.string()
    return decode_column(Column(pa.array(values, info.type if info.select_template == "{}" else text_type)), info)


def _read_in_threads(partitions: Iterable[Partition], thread_count: int) -> Iterator[Partition]:
    """Read `partitions` in this process, in order, on at most `thread_count` connections."""
    with ThreadPoolExecutor(thread_count) as threads:
        yield from threads.map(
            lambda partition: InMemoryPartition(list(partition.read())), partitions, buffersize=thread_count
        )


def _read_until_limit(partitions: Iterable[Partition], limit: int) -> Iterator[Partition]:
    """Read `partitions` in this process until they have returned at least `limit` rows."""
    row_count = 0
    for partition in partitions:
        for batch in partition.read():
            row_count += len(batch)
            yield InMemoryPartition([batch])
        if row_count >= limit:
            return
