"""Compares and changes the types of existing columns. A dialect that can do so subclasses `SchemaEditor`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import pyarrow as pa
from msgspec import Struct

from connectors.databases.connection import Connection
from connectors.databases.foreign_keys import QualifiedForeignKey
from connectors.databases.loader import Loader
from connectors.databases.model import ColumnInfo, TableName
from connectors.databases.type_capacity import TypeCapacity
from connectors.types.column import SourceColumnType

type UndoStep = str | Callable[[Connection], None]
"""A statement, or a function that executes statements."""


class ColumnChange(Struct, frozen=True):
    table: TableName
    column: ColumnInfo
    """The column before the change."""
    new_type: SourceColumnType | None
    """None if the column is dropped."""

    @property
    def changes_type(self) -> bool:
        old, new = self.column.source_type, self.new_type
        return new is not None and (new.sql_type, new.enum_labels) != (old.sql_type, old.enum_labels)

    @property
    def drops_not_null(self) -> bool:
        return self.new_type is not None and self.new_type.nullable and not self.column.source_type.nullable


class SchemaEditor(ABC):
    def __init__(self, loader: Loader) -> None:
        self.loader, self.catalog, self.connection, self.sql = loader, loader.catalog, loader.connection, loader.sql

    @abstractmethod
    def describe_type(self, type_: SourceColumnType) -> TypeCapacity:
        """Describe a type of this dialect. All spellings of one type must have equal results."""

    def choose_type(
        self, type_: pa.DataType, source_type: SourceColumnType | None, table: TableName, *, is_key: bool
    ) -> SourceColumnType:
        """Return the type that a new column of `table` would get, without creating anything."""
        column_type = self.loader.get_column_type(type_, source_type, table, is_key=is_key)
        return SourceColumnType(self.sql.dialect.name, self.sql.format_type(column_type))

    def adapt_type(self, table: TableName, column: ColumnInfo, type_: SourceColumnType) -> SourceColumnType:
        """Return the variant of the wider `type_` that suits the stored values and the indexes of `column`."""
        return type_

    def list_type_bound_keys(self, schema: str | None) -> list[QualifiedForeignKey]:
        """Return the foreign keys whose two ends must have equal types, at least those that involve `schema`."""
        return []

    @abstractmethod
    def compile_changes(self, changes: Sequence[ColumnChange]) -> list[str]:
        """Return the statements that make `changes`, which are sorted parent tables first."""

    def compile_script(self, changes: Sequence[ColumnChange]) -> list[str]:
        """Return the statements with which a user makes `changes` in another client."""
        statements = self.compile_changes(changes)
        return statements if self.loader.ddl_autocommits or len(statements) == 1 else ["BEGIN", *statements, "COMMIT"]

    def apply_changes(self, changes: Sequence[ColumnChange], undo_steps: list[UndoStep]) -> None:
        """Make `changes`. If a rollback does not revert them, append to `undo_steps` what does."""
        tables = list(dict.fromkeys(change.table for change in changes))
        for statement in self.compile_changes(changes):
            self.loader.execute_exclusive(statement, tables)
