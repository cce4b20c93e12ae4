"""Streams Arrow batches from DuckDB."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.databases.duckdb.catalog import DuckDbCatalog
from connectors.databases.model import TableName, TableScan
from connectors.databases.pushdown import ColumnCondition
from connectors.databases.reader import Reader
from connectors.duckdb_client import bind_statement, iter_result_batches
from connectors.limits import MIB, PartitioningConfig
from connectors.parameterized_text import TextParts

_ESTIMATED_VALUE_BYTES = 16
_COMPARABLE_TYPES = re.compile(
    r"U?(?:TINYINT|SMALLINT|INTEGER|BIGINT)|DECIMAL\(\d+,\d+\)|DOUBLE|BOOLEAN|UUID|DATE|TIMESTAMP(?: WITH TIME ZONE)?"
)


class DuckDbReader(Reader):
    catalog: DuckDbCatalog

    def estimate_size_bytes(self, scan: TableScan) -> int:
        if scan.query:
            return MIB
        if scan.filter:
            rows = self.connection.execute(self.sql.compile_scan(scan, "count(*)"))
        else:
            rows = self.catalog.query_metadata("estimated_size", "duckdb_tables", scan.table)
        return int(rows[0][0]) * _ESTIMATED_VALUE_BYTES * len(scan.columns) if rows else MIB

    def supports_pushdown(self, table: TableName) -> bool:
        return table.name in self.catalog.list_tables(table.schema)

    def compile_condition(self, condition: ColumnCondition) -> TextParts | None:
        """NaN is greater than every number here, which only lets more rows through."""
        sql_type = condition.column.source_type.sql_type
        # Identical strings are equal in every collation, but their order depends on it.
        is_text_equality = sql_type == "VARCHAR" and condition.operator == "IN"
        if not is_text_equality and not _COMPARABLE_TYPES.fullmatch(sql_type):
            return None
        # DuckDB executes a long IN list as a join, which changes the row order.
        parts: TextParts = ()
        for value in condition.values:
            parts += (" OR ", *replace(condition, values=(value,)).compile_sql())
        return ("(", *parts[1:], ")")

    def _read_batches(self, scan: TableScan, partitioning: PartitioningConfig) -> Iterator[Batch]:
        source_types = {info.name: info.source_type for info in scan.columns}
        start_row = 1
        for batch in iter_result_batches(self._create_relation(scan), f'table "{scan.table}"'):
            columns = {
                name: replace(column, source_type=source_types.get(name)) for name, column in batch.columns.items()
            }
            yield scan.create_batch(columns, len(batch), start_row)
            start_row += len(batch)

    def _create_relation(self, scan: TableScan) -> Any:
        driver, query = self.connection.driver, self.sql.compile_scan(scan)
        if not scan.filter:
            text, values = bind_statement(driver, query)
            return driver.sql(text, params=values or None)
        indices = itertools.count()

        def bind_variable(value: Any) -> str:
            """A relation with parameters is materialized in memory, but one with variables is streamed."""
            name = f"runner_{next(indices)}"
            driver.execute(f"SET VARIABLE {name} = ?", [value])
            return f"getvariable('{name}')"

        return driver.sql(query.render_sql(bind_variable, self.sql.quote_name))
