"""Loads DuckDB tables from an Arrow stream."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa
from sqlalchemy.types import TypeEngine

from connectors.batch.batch import Batch
from connectors.constraints import ForeignKey, Relationships
from connectors.databases.change_loader import ChangeLoader, TableChanges
from connectors.databases.duckdb.catalog import DuckDbCatalog
from connectors.databases.model import INTERNAL_PREFIX, ColumnInfo, TableName
from connectors.databases.types import RawSqlType
from connectors.duckdb_client import ReplayableArrowStream, validate_interval_precision
from connectors.errors import RunnerError
from connectors.grouping import group_by

_MAX_SEQUENCE_STEPS = 10**9
_STREAM_NAME = f"{INTERNAL_PREFIX}rows"
_NAME = r'(?:"(?:[^"]|"")*"|[^"\s(),.]+)'
_NAME_LIST = rf"\({_NAME}(?:, {_NAME})*\)"
_FOREIGN_KEY_CLAUSE = rf", FOREIGN KEY {_NAME_LIST} REFERENCES {_NAME}(?:\.{_NAME})*{_NAME_LIST}"


class DuckDbLoader(ChangeLoader):
    catalog: DuckDbCatalog
    max_name_length = 10_000
    ddl_autocommits = False
    has_inline_foreign_keys = True

    def can_create_foreign_key(self, key: ForeignKey, load_order: Sequence[str]) -> bool:
        """DuckDB cannot load rows under a key that references its own table or closes a cycle."""
        return load_order.index(key.parent) < load_order.index(key.table)

    def find_required_key_types(self, key: ForeignKey, schema: str | None) -> dict[str, TypeEngine[Any]]:
        """Both ends of a foreign key must have the same type."""
        columns = self.catalog.reflect_columns(TableName(key.parent, schema))
        parent_types = {info.name.casefold(): RawSqlType(info.source_type.sql_type) for info in columns}
        return {
            name: parent_types[parent_name.casefold()]
            for name, parent_name in zip(key.columns, key.parent_columns, strict=True)
            if parent_name.casefold() in parent_types
        }

    @contextmanager
    def defer_constraints(self, tables: Sequence[TableName], *, is_replace: bool, is_merge: bool) -> Iterator[None]:
        if is_replace:
            self._remove_rows(tables)
        yield

    def _remove_rows(self, tables: Sequence[TableName]) -> None:
        """Deleted rows still count for foreign keys until the commit, so tables with such keys are recreated."""
        schema, names = tables[0].schema, [table.name for table in tables]
        foreign_keys = self.catalog.reflect_keys(schema, self.catalog.list_tables(schema)).foreign
        for key in foreign_keys:
            if key.parent in names and key.table not in names:
                raise RunnerError(
                    f'DuckDB cannot replace "{key.parent}" while "{key.table}" refers to it. Replace both, or merge.'
                )
        related_names = {name for key in foreign_keys for name in (key.table, key.parent)}
        definitions = []
        for table in reversed(tables):
            if table.name in related_names:
                definitions.append(self.catalog.list_definition_statements(table))
                self.connection.execute(self.sql.compile_drop_table(table))
            else:
                self.connection.execute(f"DELETE FROM {self.sql.format_table(table)}")
        for statements in reversed(definitions):
            self.connection.execute(";".join(statements))

    def insert_batches(self, table: TableName, columns: Sequence[ColumnInfo], batches: Iterable[Batch]) -> None:
        schema = pa.schema({f"c{index}": info.type for index, info in enumerate(columns)})

        def iter_tables() -> Iterator[pa.Table]:
            for batch in batches:
                batch.apply_with_error_location(
                    lambda rows: rows.map_columns(lambda _, column: validate_interval_precision(column))
                )
                yield batch.to_table().rename_columns(schema.names)

        stream = ReplayableArrowStream(schema, iter_tables)
        self.connection.driver.register(_STREAM_NAME, stream)
        try:
            names = [info.name for info in columns]
            self.connection.execute(self.sql.compile_insert(table, names, f"FROM {_STREAM_NAME}"))
        except Exception as error:
            raise stream.error or error from None
        self.connection.driver.unregister(_STREAM_NAME)

    def format_fingerprint(self, columns: Sequence[ColumnInfo]) -> str:
        values = (f"coalesce(hex(encode({self.sql.quote_name(info.name)}::VARCHAR)), '-')" for info in columns)
        return f"concat_ws(',', {', '.join(values)})"

    def format_exact_values(self, value: str, column: ColumnInfo) -> list[str]:
        type_, as_bytes = column.type or pa.string(), f"encode({value}::VARCHAR)"
        if pa.types.is_nested(type_):
            return [value, as_bytes]
        is_exact = pa.types.is_integer(type_) or pa.types.is_decimal(type_) or type_ == pa.binary()
        return [value if is_exact or pa.types.is_timestamp(type_) else as_bytes]

    def _try_update(self, changes: TableChanges) -> bool:
        """A failed statement aborts the transaction, so an update that might fail is not attempted."""
        if self._needs_reinsertion(changes):
            return False
        self._update_rows(changes)
        return True

    def _needs_reinsertion(self, changes: TableChanges) -> bool:
        """DuckDB executes an update of an indexed or nested column as a deletion and an insertion."""
        if not changes.updated_rows:
            return False
        catalog, table = self.catalog, changes.table
        constraints = catalog.query_metadata("constraint_type, constraint_column_names", "duckdb_constraints", table)
        names = {name for kind, columns in constraints if kind not in ("NOT NULL", "CHECK") for name in columns}
        columns = [info for info in catalog.reflect_columns(table) if info.name in changes.updated_columns]
        return (
            any(info.name in names or pa.types.is_nested(info.type) for info in columns)
            or bool(catalog.query_metadata("index_name", "duckdb_indexes", table))
            or self._has_skipped_update(changes)
        )

    def _skips_equal_values(self, column: ColumnInfo) -> bool:
        """Such as 0.0 and -0.0, or 1 month and 30 days."""
        return bool(pa.types.is_floating(column.type) or pa.types.is_interval(column.type))

    @contextmanager
    def _suspend_foreign_keys(self, tables: Sequence[TableChanges]) -> Iterator[None]:
        """A parent row cannot be deleted in the transaction that removes the last reference to it.

        A constraint cannot be dropped either, so the descendants are recreated without foreign keys, then with them.
        """
        with ExitStack() as stack:
            for schema, group in group_by(tables, lambda changes: changes.table.schema).items():
                keys = self.catalog.reflect_keys(schema, self.catalog.list_tables(schema))
                if names := self._find_blocking_tables(group, keys):
                    stack.enter_context(self._remove_foreign_keys([TableName(name, schema) for name in names]))
            yield

    def _find_blocking_tables(self, tables: Sequence[TableChanges], keys: Relationships) -> list[str]:
        """Return the tables that reference themselves or a deleted row, and their descendants, parents first."""
        sql, children = self.sql, []
        for changes in tables:
            stages = [changes.deleted_keys, changes.updated_rows if self._needs_reinsertion(changes) else None]
            join_condition = sql.format_join_condition(changes.key_names, changes.key_names)
            joins = [f"JOIN {sql.format_table(stage)} s ON {join_condition}" for stage in stages if stage]
            for key in [key for key in keys.foreign if key.parent == changes.table.name]:
                references = (
                    f"SELECT 1 FROM {sql.format_table(TableName(key.table, changes.table.schema))} c "
                    f"JOIN {sql.format_table(changes.table)} t "
                    f"ON {sql.format_join_condition(key.columns, key.parent_columns, 'ct')}"
                )
                if (
                    changes.deletes_all_rows
                    or key.table == key.parent
                    or any(self.connection.execute(f"{references} {join} LIMIT 1") for join in joins)
                ):
                    children.append(key.table)
        return keys.sort_parents_first(keys.traverse_tables(children, to_children=True))

    @contextmanager
    def _remove_foreign_keys(self, tables: Sequence[TableName]) -> Iterator[None]:
        definitions = {table: self.catalog.list_definition_statements(table) for table in tables}
        self._recreate_tables(
            {table: [re.sub(_FOREIGN_KEY_CLAUSE, "", statements[0])] for table, statements in definitions.items()}
        )
        yield
        self._recreate_tables(definitions)

    def _recreate_tables(self, definitions: Mapping[TableName, Sequence[str]]) -> None:
        """Recreate each table, with its rows, by the statements in `definitions`, which is sorted parents first."""
        copies = {}
        for table in reversed(list(definitions)):
            names = [info.name for info in self.catalog.reflect_columns(table) if not info.is_generated]
            copies[table] = names, self.materialize_query(self.sql.compile_select(table, names))
            self.connection.execute(self.sql.compile_drop_table(table))
        for table, statements in definitions.items():
            names, copy = copies[table]
            with self.connection.translate_errors("write", table):
                self.connection.execute(";".join(statements))
                self._move_rows(copy, table, names)

    def _move_rows(self, copy: TableName, table: TableName, columns: Sequence[str]) -> None:
        """A row that references a row of its own table must be inserted by a later statement than that row."""
        sql, rows = self.sql, self.sql.format_table(copy)
        insert = sql.compile_insert(table, columns, f"{sql.compile_select(copy, columns)} c")
        is_ready = " AND ".join(
            f"NOT EXISTS (FROM {rows} p WHERE {sql.format_join_condition(key.parent_columns, key.columns, 'pc')})"
            for key in self.catalog.reflect_keys(table.schema, [table.name]).foreign
        )
        while is_ready and self.connection.query_value(f"{insert} WHERE {is_ready}"):
            self.connection.execute(f"DELETE FROM {rows} c WHERE {is_ready}")
        self.connection.execute(insert)

    def format_inexact_match(self, table: TableName, column: ColumnInfo) -> str | None:
        name = self.sql.quote_name(column.name)
        return f"encode(t.{name}::VARCHAR) <> encode(s.{name}::VARCHAR)"

    def advance_sequences(self, table: TableName) -> None:
        """A sequence cannot be set, so `nextval` is called until it passes the greatest id."""
        select_list = "column_name, data_type, column_default"
        for name, sql_type, default in self.catalog.query_metadata(select_list, "duckdb_columns", table):
            if "INT" in sql_type and re.fullmatch(r"nextval\('[^']*'\)", default or ""):
                gap = self.connection.query_value(
                    f"SELECT max({self.sql.quote_name(name)}) - {default} FROM {self.sql.format_table(table)}"
                )
                step_count = min(max(0, gap or 0), _MAX_SEQUENCE_STEPS)
                self.connection.execute(f"SELECT max({default}) FROM range({step_count})")
