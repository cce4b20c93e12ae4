"""SQLite's SQL syntax."""

from collections.abc import Sequence

from connectors.constraints import ForeignKey
from connectors.databases.model import TableName
from connectors.databases.sql_compiler import SqlCompiler


class SqliteCompiler(SqlCompiler):
    """Without `OR ABORT`, the conflict clause of a table could resolve a conflict by dropping a row."""

    insert_keyword = "INSERT OR ABORT"
    key_bitmap_template = "sum(1 << ({} & 63))"

    def compile_update(self, target: str, stage: TableName, columns: Sequence[str], key: Sequence[str]) -> str:
        return super().compile_update(f"OR ABORT {target}", stage, columns, key)

    def compile_delete(self, target: str, stage: TableName, key: Sequence[str]) -> str:
        return f"DELETE FROM {target} WHERE ({self.format_names(key)}) IN ({self.compile_select(stage, key)})"

    def format_is_distinct(self, left: str, right: str) -> str:
        return f"{left} IS NOT {right}"

    def format_foreign_key(self, key: ForeignKey, schema: str | None) -> str:
        """The parent's name must not be qualified."""
        return super().format_foreign_key(key, None)
