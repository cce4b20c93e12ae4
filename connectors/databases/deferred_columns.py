"""Adds columns only at the commit, for databases in which ALTER TABLE takes effect immediately.

A load that needs new columns is first validated: the existing columns are loaded into the table, and the new ones into
a temporary table. The commit rolls that back, adds the columns, and loads the complete rows.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial

from msgspec.structs import replace

from connectors.databases.ddl import SchemaChanges, TargetTable
from connectors.databases.load import LoadRequest
from connectors.databases.model import ColumnInfo, TableName, create_stage_name
from connectors.databases.transaction import Transaction


class DeferredColumnsTransaction(Transaction):
    def stage_loads(
        self,
        loads: Sequence[LoadRequest],
        track_action: Callable[[str], AbstractContextManager[None]],
        warn: Callable[[str], None],
    ) -> None:
        self._changes.deferred_statements = []
        self._repeat_loads = partial(super().stage_loads, loads, track_action, lambda warning: None)
        super().stage_loads(loads, track_action, warn)

    def commit(self) -> None:
        if self._changes.deferred_statements:
            with self._session.connection.translate_errors("commit to"):
                self._session.connection.execute("ROLLBACK")
            self._changes = SchemaChanges(undo_statements=self._changes.undo_statements)
            self.targets, self._post_commit_statements = [], []
            self._repeat_loads()
        super().commit()

    def _find_new_columns(self, target: TargetTable) -> dict[str, ColumnInfo]:
        if not self._changes.deferred_statements:
            return {}
        existing_names = {
            info.name for info in self._session.catalog.reflect_columns(self._changes.locate_table(target.table))
        }
        return {name: info for name, info in target.columns.items() if info.name not in existing_names}

    def _exclude_new_columns(self, target: TargetTable) -> TargetTable:
        """A merge key with a new column matches no row, so that merge is validated as an insert."""
        new_columns = self._find_new_columns(target)
        if not new_columns:
            return target
        columns = {name: info for name, info in target.columns.items() if name not in new_columns}
        key = target.key if new_columns.keys().isdisjoint(target.key) else ()
        return replace(
            target, columns=columns, key=key, data=target.data if columns else replace(target.data, row_count=0)
        )

    def _needs_stage(self, load: LoadRequest, target: TargetTable) -> bool:
        return super()._needs_stage(load, self._exclude_new_columns(target))

    def _create_stage(self, target: TargetTable, columns: Mapping[str, ColumnInfo]) -> TableName:
        new_columns = self._find_new_columns(target)
        return super()._create_stage(target, {name: info for name, info in columns.items() if name not in new_columns})

    def _load_tables(
        self, load: LoadRequest, targets: Sequence[TargetTable], stages: Mapping[TableName, TableName]
    ) -> None:
        for target in targets:
            if target.data.row_count and (new_columns := self._find_new_columns(target)):
                self._validate_new_columns(target, new_columns)
        super()._load_tables(load, [self._exclude_new_columns(target) for target in targets], stages)

    def _validate_new_columns(self, target: TargetTable, columns: Mapping[str, ColumnInfo]) -> None:
        session, stage = self._session, create_stage_name()
        definitions = [
            f"{session.sql.quote_name(info.name)} {info.source_type.sql_type} NULL" for info in columns.values()
        ]
        with session.connection.translate_errors("write", target.table):
            session.connection.execute(session.sql.compile_create_temporary_table(stage, definitions))
            self._insert_columns(target, stage, columns)
