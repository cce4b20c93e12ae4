"""PostgreSQL's SQL syntax."""

from connectors.databases.model import TableName, TableScan
from connectors.databases.sql_compiler import SqlCompiler


class PostgresCompiler(SqlCompiler):
    insert_suffix = " OVERRIDING SYSTEM VALUE"
    key_bitmap_template = "bit_or(CAST(1 AS bigint) << CAST({} & 63 AS integer))"

    def format_scan_source(self, scan: TableScan) -> str:
        table = self.format_table(scan.table)
        return f"ONLY {table}" if scan.excludes_child_tables else table

    def _format_merge_target(self, table: TableName) -> str:
        return f"ONLY {self.format_table(table)}"


def compile_set_lock_timeout(seconds: float) -> str:
    """Set the lock timeout until the end of the transaction."""
    return f"SET LOCAL lock_timeout = {max(1, int(seconds * 1000))}"
