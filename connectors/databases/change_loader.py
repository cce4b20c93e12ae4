"""The loader of a database that can compare values exactly, and so writes only the rows that differ."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from connectors.databases.catalog import Catalog
from connectors.databases.loader import Loader
from connectors.databases.model import ColumnInfo, TableName, create_stage_name
from connectors.errors import RunnerError, attribute_errors
from connectors.parameterized_text import ParameterizedText, TextParts


class TableChanges(Struct, frozen=True, kw_only=True):
    """The rows to insert into, update in and delete from `table`. Each kind is None if there are no such rows."""

    action: str
    table: TableName
    key: Sequence[ColumnInfo] = ()
    inserted_rows: str | None = None
    """A query that selects `columns`."""
    columns: Sequence[str] = ()
    updated_rows: TableName | None = None
    """A table with `key` and `compared_columns`."""
    compared_columns: Sequence[str] = ()
    updated_columns: Sequence[str] = ()
    """The `compared_columns` that differ in at least one row."""
    deleted_keys: TableName | None = None
    deletes_all_rows: bool = False
    delete_condition: ParameterizedText | None = None
    """Restricts `deletes_all_rows` to the rows that satisfy it. Its column names are not qualified."""

    @property
    def key_names(self) -> list[str]:
        return [info.name for info in self.key]

    @property
    def has_deletes(self) -> bool:
        return self.deletes_all_rows or self.deleted_keys is not None

    @property
    def delete_clause(self) -> TextParts:
        return (" WHERE ", *self.delete_condition.parts) if self.delete_condition else ()

    @property
    def is_empty(self) -> bool:
        return not (self.inserted_rows or self.updated_rows or self.has_deletes)


class ChangeLoader(Loader):
    def __init__(self, catalog: Catalog) -> None:
        super().__init__(catalog)
        self._temporary_tables: list[TableName] = []
        self.updated_row_counts: dict[TableName, int] = {}
        """The row count that the database reported for the last UPDATE from each `TableChanges.updated_rows`."""

    # Comparison

    @abstractmethod
    def format_exact_values(self, value: str, column: ColumnInfo) -> list[str]:
        """Return expressions of the SQL `value` of `column` that are all equal only for identical values."""

    @abstractmethod
    def format_fingerprint(self, columns: Sequence[ColumnInfo]) -> str:
        """Return a text expression that is never null, and equal for two rows only if their `columns` are identical."""

    def format_group_values(self, value: str, column: ColumnInfo) -> list[str]:
        """Like `format_exact_values`, for a GROUP BY."""
        return self.format_exact_values(value, column)

    def format_difference(self, columns: Sequence[ColumnInfo]) -> str:
        """Return an expression that is 1 if the rows `t` and `s` differ in one of `columns`, and otherwise 0."""
        branches = [  # A chain of OR would exceed the limit on the depth of an expression in a wide table.
            f"WHEN {self.sql.format_is_distinct(*values)} THEN 1"
            for info in columns
            for values in zip(
                *(self.format_exact_values(f"{alias}.{self.sql.quote_name(info.name)}", info) for alias in "ts"),
                strict=True,
            )
        ]
        return f"CASE {' '.join(branches)} ELSE 0 END"

    def analyze_table(self, table: TableName, key: Sequence[ColumnInfo]) -> None:
        """Prepare the planner for a join of the temporary `table` by `key`."""

    def prefer_index_lookups(self) -> None:
        """Prepare the planner for joins of an increment with a table that is usually much larger."""

    def index_keys(self, stage: TableName, key: Sequence[ColumnInfo]) -> TableName:
        """Return a table with the `key` columns of `stage` that is efficient as the inner side of a join."""
        return stage

    def materialize_query(self, query: str, key: Sequence[ColumnInfo] = ()) -> TableName:
        """Store the result of `query` in a temporary table that will be joined by `key`, and return its name."""
        table = create_stage_name()
        self.connection.execute(f"{self.sql.compile_create_temporary_table(table, self._define_index(key))} AS {query}")
        self._temporary_tables.append(table)
        if key:
            self.analyze_table(table, key)
        return table

    def _define_index(self, key: Sequence[ColumnInfo]) -> list[str]:
        """Return the definitions that index `key` in a CREATE TABLE, if a join needs an index."""
        return []

    def drop_temporary_tables(self) -> None:
        """Drop the tables of `materialize_query`. If that would commit, the end of the session drops them."""
        while self._temporary_tables and not self.ddl_autocommits:
            self.connection.execute(self.sql.compile_drop_table(self._temporary_tables.pop()))

    # Writing

    def apply_changes(self, tables: Sequence[TableChanges]) -> None:
        """Apply `tables`, which are sorted parents first. No other table changes, and all foreign keys hold after it.

        Deletes precede updates, and updates precede inserts, since each may release a unique value for the next.
        """
        with self._suspend_foreign_keys(tables):
            for changes in reversed(tables):
                self._delete_changed_rows(changes)
            for changes in tables:
                if changes.updated_rows and not self._try_update(changes):
                    self._reinsert_rows(changes)
                self._insert_new_rows(changes)

    def _suspend_foreign_keys(self, tables: Sequence[TableChanges]) -> AbstractContextManager[None]:
        return self.defer_constraints([changes.table for changes in tables], is_replace=False, is_merge=True)

    def _execute_change(self, changes: TableChanges, statement: str | ParameterizedText) -> None:
        with attribute_errors(changes.action), self.connection.translate_errors("write", changes.table):
            self.connection.execute(statement)

    def _delete_changed_rows(self, changes: TableChanges) -> None:
        target = self.catalog.format_table_only(changes.table)
        if changes.deletes_all_rows:
            self._execute_change(changes, ParameterizedText((f"DELETE FROM {target}", *changes.delete_clause)))
        elif changes.deleted_keys:
            self._execute_change(changes, self.sql.compile_delete(target, changes.deleted_keys, changes.key_names))

    def _insert_new_rows(self, changes: TableChanges) -> None:
        if rows := changes.inserted_rows:
            self._execute_change(changes, self.sql.compile_insert(changes.table, changes.columns, rows))

    def _update_rows(self, changes: TableChanges) -> None:
        if (rows := changes.updated_rows) and changes.updated_columns:
            target = self.catalog.format_table_only(changes.table)
            statement = self.sql.compile_update(target, rows, changes.updated_columns, changes.key_names)
            self._execute_change(changes, statement)
            self.updated_row_counts[rows] = self.connection.affected_row_count

    def _try_update(self, changes: TableChanges) -> bool:
        """Return False if the rows cannot be updated one by one, as when two of them swap a unique value."""
        return not self._has_skipped_update(changes) and self._try_writes(lambda: self._update_rows(changes))

    def _skips_equal_values(self, column: ColumnInfo) -> bool:
        """Return whether UPDATE keeps the old value of `column` if the new one compares equal but is not identical."""
        return False

    def _has_skipped_update(self, changes: TableChanges) -> bool:
        assert changes.updated_rows
        sql, key = self.sql, changes.key_names
        return any(
            self.connection.query_value(
                f"SELECT max(CASE WHEN {sql.format_join_condition([info.name], [info.name])} "
                f"THEN {self.format_difference([info])} END) FROM {sql.format_table(changes.table)} t "
                f"JOIN {sql.format_table(changes.updated_rows)} s ON {sql.format_join_condition(key, key)}"
            )
            for info in self.catalog.reflect_columns(changes.table)
            if info.name in changes.updated_columns and self._skips_equal_values(info)
        )

    def _try_writes(self, write: Callable[[], None]) -> bool:
        """Call `write`. If it raises an error for which `_is_conflict` is true, undo it and return False."""
        self.connection.execute("SAVEPOINT changes")
        is_written = True
        try:
            write()
        except RunnerError as error:
            if not self._is_conflict(error):
                raise
            self.connection.execute("ROLLBACK TO SAVEPOINT changes")
            is_written = False
        self.connection.execute("RELEASE SAVEPOINT changes")
        return is_written

    def _is_conflict(self, error: RunnerError) -> bool:
        """Return whether `error` may be due to the order in which rows were written."""
        return self._is_key_violation(getattr(error.__context__, "orig", None))

    def _is_key_violation(self, driver_error: Any) -> bool:
        """Return whether `driver_error`, which may be None, is the violation of a constraint between rows."""
        return False

    def _reinsert_rows(self, changes: TableChanges) -> None:
        """Delete the updated rows and insert them again. Columns that are not in the input keep their values."""
        assert changes.updated_rows
        if self.catalog.has_update_triggers(changes.table):
            with attribute_errors(changes.action):
                raise RunnerError(
                    "an UPDATE cannot store the changed rows, for example because of a duplicate unique value. "
                    "Deleting and inserting them would bypass the table's update trigger or rule. "
                    "Check the input for duplicates, or disable the trigger.",
                    location=f'table "{changes.table}"',
                )
        sql, key = self.sql, changes.key_names
        names = [info.name for info in self.catalog.reflect_columns(changes.table) if not info.is_generated]
        values = (f"{'s' if name in changes.compared_columns else 't'}.{sql.quote_name(name)}" for name in names)
        rows = self.materialize_query(
            f"SELECT {', '.join(values)} FROM {self.catalog.format_table_only(changes.table)} t "
            f"JOIN {sql.format_table(changes.updated_rows)} s ON {sql.format_join_condition(key, key)}"
        )
        self._delete_changed_rows(replace(changes, deleted_keys=changes.updated_rows))
        self._insert_new_rows(replace(changes, columns=names, inserted_rows=sql.compile_select(rows, names)))
