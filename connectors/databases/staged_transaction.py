"""Loads a database whose rollback does nothing, such as BigQuery or Databricks.

Rows go into staging tables. The commit publishes each table with one atomic statement.
"""

from collections.abc import Mapping, Sequence

from connectors.databases.commit_marks import PENDING_PREFIX, CommitMark
from connectors.databases.ddl import TargetTable
from connectors.databases.load import LoadRequest
from connectors.databases.model import TableName
from connectors.databases.session import Session
from connectors.databases.transaction import Transaction, get_updated_columns


class StagedTransaction(Transaction):
    def __init__(self, session: Session, mark: CommitMark) -> None:
        super().__init__(session, mark)
        session.loader.renames_new_tables = True
        session.loader.defers_primary_key = True  # BigQuery cannot rename a table that has keys.
        self._publish_statements = self._changes.deferred_statements = list[str]()

    def _needs_stage(self, load: LoadRequest, target: TargetTable) -> bool:
        return not target.is_new

    def _load_tables(
        self, load: LoadRequest, targets: Sequence[TargetTable], stages: Mapping[TableName, TableName]
    ) -> None:
        for target in targets:
            stage = stages.get(target.table)
            with self._session.connection.translate_errors("write", target.table):
                if target.data.row_count:
                    self._write_rows(load, target, stage)
            if stage and (target.data.row_count or load.mode == "replace"):
                self._publish_statements.append(self._create_publish_statement(load, target, stage))

    def _create_publish_statement(self, load: LoadRequest, target: TargetTable, stage: TableName) -> str:
        sql, table, columns = self._session.sql, self._changes.locate_table(target.table), target.column_names
        if load.mode == "replace":
            return sql.compile_replace_rows(table, stage, columns)
        if load.mode == "merge":
            return sql.compile_merge(table, stage, columns, target.key_names, get_updated_columns(load, target))
        return sql.compile_insert(table, columns, sql.compile_select(stage, columns))

    def _validate_generated_columns(self, target: TargetTable, stage: TableName) -> None:
        raise self._create_checks(target).create_error(
            f'the table computes its column "{next(iter(target.generated_columns))}" itself. '
            "Exclude the column with a select action."
        )

    def _prepare_commit(self) -> None:
        """A mark would take effect immediately, so `_publish_tables` writes it."""

    def _publish_tables(self) -> None:
        for schema in self._appended_schemas:
            self._mark.write(self._session, schema, PENDING_PREFIX)
        for statement in self._publish_statements:
            self._session.connection.execute(statement)
        super()._publish_tables()
        for schema in self._appended_schemas:
            self._mark.write(self._session, schema)
