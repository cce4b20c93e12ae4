"""The primitives from which a `Transaction` builds a load: creating tables, inserting rows and merging them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import batched
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy.types import TypeEngine

from connectors.batch.batch import Batch
from connectors.constraints import ForeignKey
from connectors.databases.catalog import Catalog
from connectors.databases.connection import SqlAlchemyConnection
from connectors.databases.dbapi import to_python_rows
from connectors.databases.load import TableData
from connectors.databases.model import INTERNAL_PREFIX, ColumnInfo, TableName, create_stage_name
from connectors.databases.types import RawSqlType
from connectors.errors import RunnerError
from connectors.types.column import Column, ColumnEncoding, SourceColumnType
from connectors.types.format import to_text
from connectors.types.python import to_python


class MergeRequest(Struct, frozen=True, kw_only=True):
    """Each row of `stage` sets `updated_columns` in the row of `table` with its `key`, or is inserted."""

    table: TableName
    stage: TableName
    columns: Sequence[str]
    key: Sequence[str]
    updated_columns: Sequence[str]


class Loader(ABC):
    max_name_length = 128
    ddl_autocommits = True
    """Whether DDL takes effect immediately, so that a failed load must undo it explicitly."""
    has_inline_foreign_keys = False
    """Whether foreign keys are part of CREATE TABLE, instead of being added after the rows."""
    defers_primary_key = False
    """Whether a new table gets its primary key after its rows, which is several times faster."""
    renames_new_tables = False
    """Whether a new table is loaded under a staging name, since it would be visible before the commit."""
    defers_new_columns = False
    """Whether a load with new columns is first validated without them, and repeated at the commit."""
    uses_temporary_stages = False

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.connection, self.sql = catalog, catalog.connection, catalog.sql

    def has_transactions(self) -> bool:
        """Return whether a rollback undoes an insert."""
        return True

    def lock_name(self, table: TableName) -> None:  # noqa: B027
        """Block other runs that lock the same name until this session ends. `table` need not exist."""

    def execute_exclusive(self, statement: str, tables: Sequence[TableName]) -> None:
        """Execute a `statement` that needs exclusive locks on `tables`."""
        self.connection.execute(statement)

    # Tables and columns

    def normalize_name(self, name: str) -> str | bytes:
        """Return `name` as the database compares it, in the units of `max_name_length`."""
        return name.lower()

    def resolve_new_column(
        self, data: TableData, name: str, warn: Callable[[str], None]
    ) -> tuple[pa.DataType, SourceColumnType | None]:
        """Return the types to pass to `get_column_type` for the column `name`. They may depend on its values."""
        return data.columns[name]

    def get_column_type(
        self, type_: pa.DataType, source_type: SourceColumnType | None, table: TableName, *, is_key: bool
    ) -> TypeEngine[Any]:
        """Return the type of a new column of `table`, which is `source_type` if that is of the same dialect."""
        if source_type and source_type.dialect == self.sql.dialect.name and source_type.sql_type:
            return RawSqlType(source_type.sql_type)
        return self.sql.choose_column_type(type_, is_key=is_key)

    def to_identity_type(self, type_: TypeEngine[Any]) -> TypeEngine[Any]:
        """Return `type_` for a key column whose values the database generates."""
        return type_

    def can_create_foreign_key(self, key: ForeignKey, load_order: Sequence[str]) -> bool:
        return True

    def find_required_key_types(self, key: ForeignKey, schema: str | None) -> dict[str, TypeEngine[Any]]:
        """Return the types that the columns of the new `key` must have to match those of its parent, by name."""
        return {}

    def create_table(self, table: TableName, statement: str) -> None:
        self.connection.execute(statement)

    def reflect_new_column(self, table: TableName, name: str, type_: TypeEngine[Any]) -> ColumnInfo:
        """Describe a column that `table` does not have yet, by creating and dropping a staging table with it."""
        sample = self.get_staging_table(replace(table, name=f"{INTERNAL_PREFIX}sample_{table.name}"))
        self.lock_name(sample)
        self.create_table(sample, self.sql.compile_create_sample_table(sample, name, type_))
        try:
            return self.catalog.reflect_columns(sample)[0]
        finally:
            self.connection.execute(self.sql.compile_drop_table(sample))

    def get_staging_table(self, table: TableName) -> TableName:
        """Return the name under which the new `table` is loaded if `renames_new_tables` is set."""
        return replace(create_stage_name(), schema=table.schema)

    def rename_tables(self, staging_tables: Mapping[TableName, TableName]) -> None:
        """Rename each value of `staging_tables` to its key."""
        for table, staging_table in staging_tables.items():
            self.connection.execute(self.sql.compile_rename_table(staging_table, table))

    def create_stage(self, target: TableName, columns: Sequence[ColumnInfo]) -> TableName:
        """Create an empty table with these `columns` of `target`, and return its name."""
        stage = create_stage_name()
        if self.uses_temporary_stages:
            statement = self.sql.compile_create_temporary_stage(stage, target, [info.name for info in columns])
        else:
            stage = replace(stage, schema=target.schema)
            definitions = {info.name: (RawSqlType(info.source_type.sql_type), True) for info in columns}
            statement = self.sql.compile_create_table(stage, definitions)
        self.connection.execute(statement)
        return stage

    # Rows

    @abstractmethod
    def defer_constraints(
        self, tables: Sequence[TableName], *, is_replace: bool, is_merge: bool
    ) -> AbstractContextManager[None]:
        """Enclose the loads of `tables`, which are sorted parents first, and empty them first if `is_replace`.

        No other table may change, and all foreign keys must hold on exit. `is_merge` means that existing rows may be
        updated or deleted.
        """

    @abstractmethod
    def insert_batches(self, table: TableName, columns: Sequence[ColumnInfo], batches: Iterable[Batch]) -> int | None:
        """Insert `batches`, which have the names and types of `columns`. Returns the stored row count, if known."""

    def prove_unique_keys(self, table: TableName, key: Sequence[ColumnInfo]) -> bool:
        """Return True if a fast test shows that no two rows of `table` have the same `key`. False proves nothing."""
        return False

    def merge_rows(self, merge: MergeRequest) -> None:
        """Update every matched row. A `ChangeLoader` uses `apply_changes` instead."""
        self.connection.execute(
            self.sql.compile_merge(merge.table, merge.stage, merge.columns, merge.key, merge.updated_columns)
        )

    def format_inexact_match(self, table: TableName, column: ColumnInfo) -> str | None:
        """Return a condition that is true at least if `t.column` and `s.column` differ in any character.

        Returns None if the column's own equality is exact.
        """
        return "1 = 1"

    def advance_sequences(self, table: TableName) -> None:  # noqa: B027
        """Make the ids that the database generates for `table` continue after the loaded ones."""


class SqlAlchemyLoader(Loader):
    connection: SqlAlchemyConnection
    max_parameter_count: int | None = None
    """If set, one INSERT has many rows and at most this many values. For drivers whose `executemany` is a loop."""

    def has_transactions(self) -> bool:
        """Test a rollback, since its effect depends on the driver and on the URL's options."""
        connection, sql, table = self.connection, self.sql, create_stage_name()
        connection.execute(sql.compile_create_table(table, {"n": (sa.Integer(), True)}))
        connection.commit()
        try:
            connection.execute(sql.compile_insert(table, ["n"], "VALUES (1)"))
            connection.sqlalchemy.rollback()
            return not connection.execute(f"SELECT 1 FROM {sql.format_table(table)}")
        finally:
            connection.sqlalchemy.rollback()
            connection.execute(sql.compile_drop_table(table))
            connection.commit()

    @contextmanager
    def defer_constraints(self, tables: Sequence[TableName], *, is_replace: bool, is_merge: bool) -> Iterator[None]:
        if is_replace:
            self._delete_rows(tables)
        yield

    def _delete_rows(self, tables: Sequence[TableName]) -> None:
        """Empty `tables`, children first. Raises `RunnerError` if that would cascade to another table."""
        names = [table.name for table in tables]
        foreign_keys = sa.inspect(self.connection.sqlalchemy).get_multi_foreign_keys(tables[0].schema)
        for (_, child), keys in foreign_keys.items():
            for key in keys:
                parent, action = key["referred_table"], key.get("options", {}).get("ondelete", "RESTRICT").upper()
                if child not in names and parent in names and action not in ("RESTRICT", "NO ACTION"):
                    raise RunnerError(f'replacing "{parent}" would change "{child}" by cascade. Use "mode: merge".')
        for table in reversed(tables):
            self.connection.execute(f"DELETE FROM {self.catalog.format_table_only(table)} WHERE 1 = 1")

    def insert_batches(self, table: TableName, columns: Sequence[ColumnInfo], batches: Iterable[Batch]) -> int | None:
        keys = [f"c{index}" for index in range(len(columns))]
        definitions = (
            sa.Column(info.name, self._get_parameter_type(info), key=key)
            for info, key in zip(columns, keys, strict=True)
        )
        target = sa.Table(table.name, sa.MetaData(), *definitions, schema=table.schema)
        for batch in batches:
            if rows := [dict(zip(keys, row, strict=True)) for row in to_python_rows(batch, self._encode_values)]:
                self.connection.call_with_watchdog(partial(self._insert_rows, target, rows))
        return None

    def _insert_rows(self, table: sa.Table, rows: list[dict[str, Any]]) -> None:
        if self.max_parameter_count is None:
            self.connection.sqlalchemy.execute(table.insert(), rows)
            return
        for group in batched(rows, max(1, self.max_parameter_count // len(table.columns)), strict=False):
            self.connection.sqlalchemy.execute(table.insert().values(list(group)))

    def _get_parameter_type(self, column: ColumnInfo) -> TypeEngine[Any]:
        """`_encode_values` has prepared the values, so SQLAlchemy must not convert them."""
        return sa.types.NullType()

    def _encode_values(self, name: str, column: Column) -> list[Any]:
        """Return the values of the column `name` as the driver accepts them."""
        type_ = column.values.type
        is_sent_as_text = (
            column.encoding is not ColumnEncoding.TYPED
            or pa.types.is_nested(type_)
            or isinstance(type_, pa.BaseExtensionType)
        )
        return to_python(Column(to_text(column)) if is_sent_as_text else column)
