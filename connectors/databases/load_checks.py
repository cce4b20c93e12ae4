"""Queries that detect a load after which the table would not contain the input's rows."""

from collections.abc import Sequence

import pyarrow as pa
from msgspec import Struct

from connectors.databases.ddl import TargetTable
from connectors.databases.model import VALID_TO, TableName
from connectors.databases.session import Session
from connectors.errors import RunnerError, truncate_value

_MAX_UNGUARDED_ROWS = 100
"""Without `max_delete`, a load may delete at most half of a table that has more rows than this."""


class LoadChecks(Struct, frozen=True):
    """Each `validate_` method raises `RunnerError`. In the queries, `t` is the table and `s` its stage."""

    session: Session
    target: TargetTable
    location: TableName
    """The table, under the name that it has before the commit."""

    def create_error(self, message: str) -> RunnerError:
        return RunnerError(message, location=f'table "{self.target.table}"')

    def has_rows(self) -> bool:
        return self._find_row(f"SELECT 1 FROM {self.session.sql.format_table(self.location)}") is not None

    def validate_unique_keys(self, stage: TableName, *, by_collation: bool = False) -> None:
        if self.session.loader.prove_unique_keys(stage, [self.target.columns[name] for name in self.target.key]):
            return
        sql = self.session.sql
        key, rows = sql.format_names(self.target.key_names), sql.format_table(stage)
        if by_collation:  # A stage may lack the collation of its table; a union takes that of its first operand.
            no_rows = f"SELECT {key} FROM {sql.format_table(self.location)} WHERE 1 = 0"
            rows = f"({no_rows} UNION ALL SELECT {key} FROM {rows}) u"
        if row := self._find_row(f"SELECT {key} FROM {rows} GROUP BY {key} HAVING count(*) > 1"):
            raise self.create_error(
                f"the key {self._format_key(row)} is in the input more than once. "
                'If later rows correct earlier ones, put a dedupe action first, with that key and "keep: last".'
            )

    def validate_exact_key_matches(self, stage: TableName, deleted_keys: TableName | None) -> None:
        """A key in `deleted_keys` may be replaced by one that matches it only under the collation."""
        session, key = self.session, self.target.key_names
        columns = [self.target.columns[name] for name in self.target.key]
        conditions = [
            session.loader.format_inexact_match(self.location, info) for info in columns if info.type == pa.string()
        ]
        if not any(conditions):
            return
        query = (
            f"SELECT {session.sql.format_names(key, 't.')}, {session.sql.format_names(key, 's.')} "
            f"FROM {self.format_stage_join(stage)} WHERE ({' OR '.join(filter(None, conditions))})"
        )
        if deleted_keys:
            is_deleted = session.sql.format_join_condition(key, key, "tk")
            query += f" AND NOT EXISTS (SELECT 1 FROM {session.sql.format_table(deleted_keys)} k WHERE {is_deleted})"
        if row := session.connection.find_first_row(query, lambda row: row[: len(key)] != row[len(key) :]):
            raise self.create_error(
                f"the input's key {self._format_key(row[len(key) :])} matches the row with the key "
                f"{self._format_key(row)} only under the column's collation. If they are the same key, set "
                '"key_match: collation", which stores the input\'s. Otherwise give the column a binary collation.'
            )

    def validate_sparse_columns(self, stage: TableName) -> None:
        sql = self.session.sql
        names = [name for name in self.target.columns if name in self.target.data.sparse_columns]
        existing_columns = {info.name for info in self.session.catalog.reflect_columns(self.location)} if names else ()
        for name in [name for name in names if self.target.columns[name].name in existing_columns]:
            column = sql.quote_name(self.target.columns[name].name)
            if row := self._find_row(
                f"SELECT {sql.format_names(self.target.key_names, 's.')} FROM {self.format_stage_join(stage)} "
                f"WHERE s.{column} IS NULL AND t.{column} IS NOT NULL"
            ):
                raise self.create_error(
                    f'only some of the input has the column "{name}", and the merge would overwrite its value for '
                    f"{self._format_key(row)} with NULL. To keep the value, load the files in separate runs. "
                    "To store NULL, list the columns in a select action."
                )

    def validate_merged_keys(self, stage: TableName) -> None:
        sql, key = self.session.sql, self.target.key_names
        if self._find_row(sql.compile_select_unmatched(self.format_current_rows(), stage, key, key)):
            raise self.create_diverted_rows_error()

    def validate_row_count(self) -> None:
        query = f"SELECT count(*) FROM {self.format_current_rows()} t"
        if self.session.connection.query_value(query) != self.target.data.row_count:
            raise self.create_diverted_rows_error()

    def validate_deleted_keys(self, keys: TableName) -> None:
        if self._find_row(f"SELECT 1 FROM {self.format_stage_join(keys)}"):
            raise self.create_diverted_rows_error()

    def validate_deleted_count(self, deleted_count: int, row_count: int) -> None:
        if limit := self.target.data.max_delete:
            is_exceeded, description = deleted_count > limit.to_count(row_count), f'"max_delete: {limit}" allows'
        else:
            is_exceeded, description = row_count > _MAX_UNGUARDED_ROWS and deleted_count > row_count / 2, "half"
        if is_exceeded:
            raise self.create_error(
                f"the run would delete {deleted_count:,} of its {row_count:,} rows, which is more than {description}. "
                f'Check that the input is complete. If it is, set "max_delete: {deleted_count}" or higher.'
            )

    def create_diverted_rows_error(self) -> RunnerError:
        return self.create_error(
            "a trigger or a rule skipped rows or moved them to another table, so this table would not hold exactly "
            "the input's rows. Write to the table that stores them, or disable the trigger."
        )

    def validate_generated_column(self, stage: TableName, name: str, key: Sequence[str]) -> None:
        """`stage` contains the input's values of the column `name` and of `key`."""
        sql = self.session.sql
        columns = sql.format_names([name, *key])
        if row := self._find_row(
            f"SELECT {columns} FROM {sql.format_table(stage)} WHERE {sql.quote_name(name)} IS NOT NULL "
            f"EXCEPT SELECT {columns} FROM {sql.format_table(self.location)}"
        ):
            raise self.create_error(
                f'the table computes its column "{name}" itself, and its result is not the input\'s value '
                f"{truncate_value(row[0])}. Correct the input, or exclude the column with a select action."
            )

    def _find_row(self, query: str) -> Sequence[object] | None:
        return next(iter(self.session.connection.execute(query + self.session.sql.first_row_clause, limit=1)), None)

    def format_current_rows(self) -> str:
        """Format the rows with which the input is compared."""
        table = self.session.catalog.format_table_only(self.location)
        return f"(SELECT * FROM {table} WHERE {VALID_TO} IS NULL)" if self.target.is_history else table

    def format_stage_join(self, stage: TableName) -> str:
        sql, key = self.session.sql, self.target.key_names
        return (
            f"{self.format_current_rows()} t JOIN {sql.format_table(stage)} s ON {sql.format_join_condition(key, key)}"
        )

    def _format_key(self, row: Sequence[object]) -> str:
        return ", ".join(f"{name} = {value}" for name, value in zip(self.target.key, row, strict=False))
