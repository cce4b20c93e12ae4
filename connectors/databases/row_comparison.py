"""Compares the staged rows of a load with their table, and finds the rows to insert, update and delete."""

from collections.abc import Sequence
from itertools import batched

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from connectors.databases.change_loader import ChangeLoader, TableChanges
from connectors.databases.ddl import TargetTable
from connectors.databases.load import ChangeCounts, LoadRequest
from connectors.databases.load_checks import LoadChecks
from connectors.databases.model import INTERNAL_PREFIX, ColumnInfo, TableName

_IS_NEW = f"{INTERNAL_PREFIX}is_new"
_COLUMNS_PER_QUERY = 500
"""A join outputs each column twice, and databases limit the width of a row."""


class KeyDifferences(Struct, frozen=True):
    counts: ChangeCounts
    changed_keys: TableName | None = None
    """The staged keys that are new or whose rows differ, with a flag for the new ones. None if the table is empty."""
    deleted_keys: TableName | None = None


class RowComparer:
    """In the queries, `t` is the table and `s` is its stage."""

    def __init__(self, loader: ChangeLoader, load: LoadRequest, checks: LoadChecks, stage: TableName) -> None:
        self._loader, self._connection, self._sql = loader, loader.connection, loader.sql
        self._load, self._checks, self._stage = load, checks, stage
        self._target: TargetTable = checks.target
        self._table = checks.format_current_rows()
        self._columns = list(self._target.columns.values())
        self._key = [self._target.columns[name] for name in self._target.key]
        self._no_changes = TableChanges(
            action=load.action, table=checks.location, key=self._key, columns=self._target.column_names
        )

    def compare_rows(self, deleted_keys: TableName | None) -> tuple[TableChanges, ChangeCounts]:
        """`deleted_keys` is the stage of `TableData.deleted_keys`. Raises `RunnerError` if `max_delete` is exceeded."""
        differences = self._compare_keys(deleted_keys) if self._key else None
        if differences is None:
            return self._compare_whole_table()
        return self._create_changes(differences), differences.counts

    def validate_result(self, changes: TableChanges) -> None:
        """Raise `RunnerError` if a trigger or a rule has skipped some of `changes`, which have been applied."""
        catalog, table = self._loader.catalog, changes.table
        if changes.is_empty or not (catalog.can_divert_rows(table) or catalog.has_update_triggers(table)):
            return
        if self._key:
            self._checks.validate_merged_keys(self._stage)
        if self._load.is_snapshot(self._target.data):
            self._checks.validate_row_count()
        elif changes.deleted_keys:
            self._checks.validate_deleted_keys(changes.deleted_keys)
        if self._has_unapplied_values(changes):
            raise self._checks.create_error(
                "a trigger or a rule skipped an update or changed a value, so this table would not hold the input's "
                "values. Disable the trigger, or exclude the columns that it sets with a select action."
            )

    def _has_unapplied_values(self, changes: TableChanges) -> bool:
        """A merge allows a trigger to change values, so it compares them only if the UPDATE missed a row."""
        if not self._key:
            return bool(self._target.data.row_count) and self._has_different_rows(self._columns)
        rows = self._checks.format_stage_join(self._stage)
        if self._load.mode == "merge":
            if not changes.updated_rows:
                return False
            rows = self._checks.format_stage_join(changes.updated_rows)
            expected_count = self._connection.query_value(f"SELECT count(*) FROM {rows}")
            if self._loader.updated_row_counts.get(changes.updated_rows) == expected_count:
                return False
        difference = self._loader.format_difference(self._columns)
        return bool(self._connection.execute(f"SELECT 1 FROM {rows} WHERE {difference} = 1 LIMIT 1"))

    def _compare_keys(self, deleted_keys: TableName | None) -> KeyDifferences | None:
        """Returns None if the input is a snapshot and the table has null or duplicate keys."""
        data, is_snapshot = self._target.data, self._load.is_snapshot(self._target.data)
        if not self._checks.has_rows():
            return KeyDifferences(ChangeCounts("compared by key", inserted=data.row_count))
        if data.is_partial:
            self._loader.prefer_index_lookups()
        differences = self._find_changed_keys()
        if not is_snapshot and not deleted_keys:
            return differences
        row_count = self._count_rows(self._table)
        unmatched_count = row_count - differences.counts.updated - differences.counts.unchanged
        if is_snapshot and not unmatched_count:
            return differences
        keys = self._find_deleted_keys(deleted_keys)
        deleted_count = self._count_rows(self._sql.format_table(keys))
        if is_snapshot and deleted_count != unmatched_count:
            return None
        self._checks.validate_deleted_count(deleted_count, row_count)
        counts = replace(differences.counts, deleted=deleted_count)
        return replace(differences, counts=counts, deleted_keys=keys if deleted_count else None)

    def _count_rows(self, table: str) -> int:
        return int(self._connection.query_value(f"SELECT count(*) FROM {table} t"))

    def _find_changed_keys(self) -> KeyDifferences:
        sql, key = self._sql, self._target.key_names
        is_new = f"t.{sql.quote_name(key[0])} IS NULL"
        self._loader.analyze_table(self._stage, self._key)
        keys = self._loader.materialize_query(
            f"SELECT DISTINCT {sql.format_names(key, 's.')}, CASE WHEN {is_new} THEN 1 ELSE 0 END AS {_IS_NEW} "
            f"FROM {sql.format_table(self._stage)} s "
            f"LEFT JOIN {self._table} t ON {sql.format_join_condition(key, key)} "
            f"WHERE {is_new} OR {self._loader.format_difference(self._columns)} = 1",
            self._key,
        )
        ((changed_count, new_count),) = self._connection.execute(
            f"SELECT count(*), count(nullif({_IS_NEW}, 0)) FROM {sql.format_table(keys)}"
        )
        unchanged_count = self._target.data.row_count - changed_count
        counts = ChangeCounts("compared by key", new_count, changed_count - new_count, unchanged=unchanged_count)
        return KeyDifferences(counts, keys)

    def _format_changed_rows(self, differences: KeyDifferences, *, is_new: bool | None = None) -> str:
        """Format a FROM clause for the staged rows `s` that differ. `is_new` selects the inserted or updated ones."""
        sql, key, rows = self._sql, self._target.key_names, f"{self._sql.format_table(self._stage)} s"
        if differences.changed_keys is None:
            return rows
        rows += f" JOIN {sql.format_table(differences.changed_keys)} t ON {sql.format_join_condition(key, key)}"
        return rows if is_new is None else f"{rows} AND t.{_IS_NEW} = {int(is_new)}"

    def _create_changes(self, differences: KeyDifferences) -> TableChanges:
        select = f"SELECT {self._sql.format_names(self._target.column_names, 's.')} FROM "
        changes = replace(self._no_changes, deleted_keys=differences.deleted_keys)
        if differences.counts.inserted:
            changes = replace(changes, inserted_rows=select + self._format_changed_rows(differences, is_new=True))
        if not differences.counts.updated:
            return changes
        rows = self._loader.materialize_query(select + self._format_changed_rows(differences, is_new=False), self._key)
        return replace(
            changes,
            updated_rows=rows,
            compared_columns=changes.columns,
            updated_columns=self._find_updated_columns(rows),
        )

    def _find_updated_columns(self, rows: TableName) -> list[str]:
        flags: list[int] = []
        for columns in batched(self._columns, _COLUMNS_PER_QUERY, strict=False):
            differences = ", ".join(f"max({self._loader.format_difference([info])})" for info in columns)
            flags += self._connection.execute(f"SELECT {differences} FROM {self._checks.format_stage_join(rows)}")[0]
        return [info.name for info, is_different in zip(self._columns, flags, strict=True) if is_different]

    def _find_deleted_keys(self, candidates: TableName | None) -> TableName:
        """Return the keys of the table that are not staged. With `candidates`, only those that are among them."""
        sql, key = self._sql, self._target.key_names
        source, conditions = f"{self._table} t", [f"t.{sql.quote_name(name)} IS NOT NULL" for name in key]
        if candidates:
            self._loader.analyze_table(candidates, self._key)
            source = self._checks.format_stage_join(candidates)
            text_columns = [info for info in self._key if info.type == pa.string()]
            if text_columns and self._load.key_match == "exact":
                conditions.append(f"{self._loader.format_difference(text_columns)} = 0")
        staged_keys = sql.format_table(self._loader.index_keys(self._stage, self._key))
        return self._loader.materialize_query(
            f"SELECT DISTINCT {sql.format_names(key, 't.')} FROM {source} "
            f"LEFT JOIN {staged_keys} k ON {sql.format_join_condition(key, key, 'tk')} "
            f"WHERE k.{sql.quote_name(key[0])} IS NULL AND {' AND '.join(conditions)}",
            self._key,
        )

    def _compare_whole_table(self) -> tuple[TableChanges, ChangeCounts]:
        """Without a key, an update cannot be told from a delete, so `max_delete` limits the net loss of rows."""
        old_count, new_count = self._count_rows(self._table), self._target.data.row_count
        if old_count == new_count and not (new_count and self._has_different_rows(self._columns)):
            return self._no_changes, ChangeCounts("compared whole", unchanged=new_count)
        self._checks.validate_deleted_count(old_count - new_count, old_count)
        rows = self._sql.compile_select(self._stage, self._target.column_names) if new_count else None
        changes = replace(self._no_changes, inserted_rows=rows, deletes_all_rows=old_count > 0)
        return changes, ChangeCounts("replaced whole", inserted=new_count, deleted=old_count)

    def _has_different_rows(self, columns: Sequence[ColumnInfo]) -> bool:
        """Compare the table and the stage as multisets."""
        values = [
            value
            for info in columns
            for value in self._loader.format_group_values(f"t.{self._sql.quote_name(info.name)}", info)
        ]
        select_list = ", ".join(f"{value} AS v{index}" for index, value in enumerate(values))
        return bool(
            self._connection.execute(
                f"SELECT 1 FROM (SELECT {select_list}, 1 AS n FROM {self._table} t "
                f"UNION ALL SELECT {select_list}, -1 FROM {self._sql.format_table(self._stage)} t) u "
                f"GROUP BY {', '.join(f'v{index}' for index in range(len(values)))} HAVING sum(n) <> 0 LIMIT 1"
            )
        )
