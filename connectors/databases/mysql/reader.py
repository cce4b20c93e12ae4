"""Streams rows from MySQL or MariaDB in the server's text format."""

import datetime as dt
import re
from collections.abc import Iterator, Sequence
from functools import cache

import pyarrow as pa
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.databases.catalog import Catalog
from connectors.databases.dbapi import fetch_batches
from connectors.databases.model import TableName, TableScan
from connectors.databases.mysql.catalog import MySqlCatalog
from connectors.databases.mysql.types import decode_values, describe_result_column
from connectors.databases.pushdown import ColumnCondition
from connectors.databases.reader import Reader
from connectors.errors import RunnerError
from connectors.limits import MIB, PartitioningConfig
from connectors.parameterized_text import ParameterizedText, TextParts

_INCOMPLETE_RESULT_WARNINGS = (1260, 1301, 1931)
# YEAR, BIT, ENUM and DOUBLE(M,D) have comparison rules of their own.
_COMPARABLE_TYPES = re.compile(r"(?:(?:tiny|small|medium|big)?int|decimal|date|datetime|timestamp)\b.*|double")
_TEXT_TYPES = re.compile(r"(?:(?:var)?char\(\d+\)|\w*text) COLLATE (utf8mb4|utf8mb3|utf8|latin1|ascii)_\w+")
_TIMESTAMP_YEARS = range(1971, 2038)


class MySqlReader(Reader):
    catalog: MySqlCatalog

    def __init__(self, catalog: Catalog) -> None:
        super().__init__(catalog)
        self._find_engine = cache(self._query_engine)

    def lock_scans(self, scans: Sequence[TableScan]) -> bool:
        """Begin the snapshot after the tables are listed, since one that is renamed later could appear empty."""
        self.connection.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        return True

    def estimate_size_bytes(self, scan: TableScan) -> int:
        if scan.query:
            return MIB
        rows = self.catalog.query_information_schema("data_length, avg_row_length", "tables", scan.table)
        table_bytes, row_bytes = rows[0] if rows else (None, None)
        if scan.filter and row_bytes:
            plan = self.connection.execute(
                ParameterizedText(("EXPLAIN FORMAT=TRADITIONAL ", *self._compile_query(scan).parts))
            )
            return int(plan[0].rows or 0) * int(row_bytes)
        return int(table_bytes or MIB)

    def supports_pushdown(self, table: TableName) -> bool:
        return self._find_engine(table) is not None

    def _query_engine(self, table: TableName) -> str | None:
        """Return the storage engine of `table`, or None for a view."""
        rows = self.catalog.query_information_schema("engine", "tables", table)
        return rows[0][0] if rows else None

    def compile_condition(self, condition: ColumnCondition) -> TextParts | None:
        sql_type, values = condition.column.source_type.sql_type, condition.values
        if match := _TEXT_TYPES.fullmatch(sql_type):
            # Identical strings are equal in every collation, but their order depends on it. A character that the
            # column's character set lacks is an error, and the escaping of the others here depends on `sql_mode`.
            text = "".join(values)
            is_safe = (match[1] == "utf8mb4" or text.isascii()) and not re.search(r"""[\x00-\x1f\\'"]""", text)
            return condition.compile_sql() if is_safe and condition.operator == "IN" else None
        if not _COMPARABLE_TYPES.fullmatch(sql_type):
            return None
        if sql_type.startswith("timestamp") and any(value.year not in _TIMESTAMP_YEARS for value in values):
            return None
        if condition.column.type == pa.timestamp("us", "UTC"):  # The session's time zone is UTC.
            condition = replace(condition, values=tuple(dt.datetime.replace(value, tzinfo=None) for value in values))
        return condition.compile_sql()

    def _compile_query(self, scan: TableScan) -> ParameterizedText:
        """A secondary index would make the row order depend on the filter and on the selected columns."""
        index_hint = ""
        if not scan.query and not scan.where and (engine := self._find_engine(scan.table)):
            index_hint = " USE INDEX (PRIMARY)" if engine == "InnoDB" and scan.key else " USE INDEX ()"
        return self.sql.compile_scan(scan, source_suffix=index_hint)

    def _read_batches(self, scan: TableScan, partitioning: PartitioningConfig) -> Iterator[Batch]:
        text, values = self._compile_query(scan).render_with_placeholders("%({})s", self.sql.quote_name)
        cursor = self.connection.driver.cursor(raw=True, buffered=False)
        cursor.execute(text, values)
        if scan.query:
            scan = replace(scan, columns=list(map(describe_result_column, cursor.description)))
        yield from fetch_batches(cursor.fetchmany, scan, decode_values, partitioning.block_bytes)
        cursor.close()
        if scan.query:
            for _, code, message in self.connection.execute("SHOW WARNINGS"):
                if code in _INCOMPLETE_RESULT_WARNINGS:
                    raise RunnerError(f"the server truncated the result: {message}.", location=f'query "{scan.table}"')
