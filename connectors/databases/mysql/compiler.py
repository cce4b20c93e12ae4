"""MySQL's SQL syntax."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy.types import TypeEngine

from connectors.databases.model import INTERNAL_PREFIX, TableName
from connectors.databases.sql_compiler import SqlCompiler
from connectors.databases.types import RawSqlType

_SURROGATE_KEY = f"{INTERNAL_PREFIX}row"
"""Every auxiliary table has this column, because `sql_require_primary_key` may be set."""


class MySqlCompiler(SqlCompiler):
    referenced_key_keyword = "KEY"  # The referenced columns need an index, but need not be unique.
    key_bitmap_template = "bit_or(1 << ({} & 63))"

    def compile_create_sample_table(self, table: TableName, name: str, type_: TypeEngine[Any]) -> str:
        columns = {name: (type_, True), _SURROGATE_KEY: (RawSqlType("INT"), False)}
        return self.compile_create_table(table, columns, (_SURROGATE_KEY,))

    def compile_create_temporary_table(self, table: TableName, column_definitions: Sequence[str]) -> str:
        key_definition = f"{_SURROGATE_KEY} BIGINT AUTO_INCREMENT PRIMARY KEY"
        return super().compile_create_temporary_table(table, [key_definition, *column_definitions])

    def format_is_distinct(self, left: str, right: str) -> str:
        return f"NOT ({left} <=> {right})"

    def compile_delete(self, target: str, stage: TableName, key: Sequence[str]) -> str:
        return f"DELETE t FROM {target} t JOIN {self.format_table(stage)} s ON {self.format_join_condition(key, key)}"

    def compile_update(self, target: str, stage: TableName, columns: Sequence[str], key: Sequence[str]) -> str:
        return (
            f"UPDATE {target} t JOIN {self.format_table(stage)} s ON {self.format_join_condition(key, key)} "
            f"SET {self._format_assignments(columns, 't.')}"
        )
