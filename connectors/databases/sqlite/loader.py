"""Loads SQLite tables."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa
from msgspec.structs import replace
from sqlalchemy.types import TypeEngine

from connectors.batch.batch import Batch
from connectors.databases.catalog import Catalog
from connectors.databases.change_loader import ChangeLoader
from connectors.databases.dbapi import to_python_rows
from connectors.databases.foreign_keys import QualifiedForeignKey, validate_foreign_keys
from connectors.databases.load import TableData
from connectors.databases.model import INTERNAL_PREFIX, ColumnInfo, TableName
from connectors.databases.sqlite import types
from connectors.databases.sqlite.catalog import SqliteCatalog
from connectors.databases.types import RawSqlType
from connectors.types.column import SourceColumnType

_SIGN_FUNCTION = f"{INTERNAL_PREFIX}sign"
"""Distinguishes -0.0 from 0.0, which no function that every build of SQLite has can do."""


class SqliteLoader(ChangeLoader):
    catalog: SqliteCatalog
    max_name_length = 10_000
    ddl_autocommits = False
    has_inline_foreign_keys = True
    uses_temporary_stages = True

    def __init__(self, catalog: Catalog) -> None:
        super().__init__(catalog)
        self.connection.driver.create_function(_SIGN_FUNCTION, 1, lambda value: math.copysign(1, value))

    def resolve_new_column(
        self, data: TableData, name: str, warn: Callable[[str], None]
    ) -> tuple[pa.DataType, SourceColumnType | None]:
        """SQLite does not compare text numerically, so a wide decimal is stored as a number if its values allow it."""
        type_, source_type = data.columns[name]
        if types.is_wide_decimal(type_) and not (source_type and source_type.dialect == "sqlite"):
            batches = data.read_batches({name: type_})
            if all(types.can_store_as_numbers(batch.columns[name].values) for batch in batches):
                sql_type = f"NUMERIC({type_.precision},{type_.scale})"
                return type_, replace(source_type or SourceColumnType("", ""), dialect="sqlite", sql_type=sql_type)
            warn(f'column "{name}" of "{data.name}" may have over 15 digits, so SQLite stores and compares it as text.')
        return type_, source_type

    def get_column_type(
        self, type_: pa.DataType, source_type: SourceColumnType | None, table: TableName, *, is_key: bool
    ) -> TypeEngine[Any]:
        if source_type and source_type.dialect == "sqlite":
            return RawSqlType(source_type.sql_type)
        return RawSqlType(types.format_sql_type(type_))

    def defer_constraints(
        self, tables: Sequence[TableName], *, is_replace: bool, is_merge: bool
    ) -> AbstractContextManager[None]:
        keys = [
            QualifiedForeignKey(key, TableName(key.table), TableName(key.parent))
            for key in self.catalog.reflect_keys(None, self.catalog.list_tables(None)).foreign
        ]
        return validate_foreign_keys(self.catalog, keys, tables, is_replace=is_replace, is_merge=is_merge)

    def insert_batches(self, table: TableName, columns: Sequence[ColumnInfo], batches: Iterable[Batch]) -> int:
        columns_by_name = {info.name: info for info in columns}
        statement = self.sql.compile_insert(table, list(columns_by_name), f"VALUES ({', '.join('?' * len(columns))})")
        row_count = 0
        for batch in batches:
            rows = to_python_rows(batch, lambda name, column: types.encode_values(column, columns_by_name[name]))
            row_count += self.connection.driver.executemany(statement, rows).rowcount
        return row_count

    def format_fingerprint(self, columns: Sequence[ColumnInfo]) -> str:
        """`quote` ends text at a NUL character, and `hex` rounds a float."""
        names = [self.sql.quote_name(info.name) for info in columns]
        return "(" + " || ',' || ".join(f"quote({name}) || hex({name})" for name in names) + ")"

    def format_exact_values(self, value: str, column: ColumnInfo) -> list[str]:
        """Only a column without affinity can store both 1 and 1.0, or both 0.0 and -0.0."""
        values = [f"{value} COLLATE BINARY"]
        if column.wire_type == "blob":
            is_real_zero = f"{value} = 0 AND typeof({value}) = 'real'"
            values.append(f"CASE WHEN {is_real_zero} THEN {_SIGN_FUNCTION}({value}) ELSE typeof({value}) END")
        return values

    def _is_key_violation(self, driver_error: Any) -> bool:
        names = ("SQLITE_CONSTRAINT_UNIQUE", "SQLITE_CONSTRAINT_PRIMARYKEY", "SQLITE_CONSTRAINT_ROWID")
        return getattr(driver_error, "sqlite_errorname", None) in names

    def format_inexact_match(self, table: TableName, column: ColumnInfo) -> str | None:
        name = self.sql.quote_name(column.name)
        return f"t.{name} <> s.{name} COLLATE BINARY" if self.catalog.has_collations(table) else None
