"""The table `_runner_commits`, which stores the id of each workflow's last run that appended to each table.

Its column `workflow` contains `WORKFLOW:TABLE`, both as digests. A row with only `WORKFLOW` is from an earlier version,
and applies to every table of the schema that has no row of its own.
"""

import os
from contextlib import closing
from hashlib import sha256
from typing import NamedTuple

import pyarrow as pa

from connectors.databases.model import COMMITS_TABLE, TableName
from connectors.databases.session import Session
from connectors.databases.url import DatabaseUrl
from connectors.errors import RunnerError
from connectors.parameterized_text import BoundValue, ParameterizedText, TextParts

PENDING_PREFIX = "pending:"
"""Precedes the run id while a database without transactions executes an append."""


class CommitMark(NamedTuple):
    workflow: str
    """A digest of the workflow's name and params."""
    run_id: str
    """Its part after the last hyphen is the same for all runs of one workflow, whatever the params."""
    tables: tuple[TableName, ...] = ()
    """The tables to which the run appends at least one row."""

    def acquire_lock(self, session: Session) -> None:
        """Wait for an open transaction of the same workflow, such as that of a run that lost its lease."""
        session.loader.lock_name(TableName(f"{COMMITS_TABLE} {self.workflow}"))

    def write(self, session: Session, schema: str | None, prefix: str = "") -> None:
        """Without appended rows, the mark has an empty table name, so that `is_committed` still finds it."""
        commits_table, run_id = (
            session.sql.format_table(TableName(COMMITS_TABLE, schema)),
            BoundValue(prefix + self.run_id),
        )
        table_names = [table.name for table in self.tables if table.schema == schema] or [""]
        marks = _read_marks(session, schema)
        for key in sorted(set(map(self._format_key, table_names))):
            parts: TextParts
            if key in marks:
                parts = (f"UPDATE {commits_table} SET run = ", run_id, " WHERE workflow = ", BoundValue(key))
            else:
                parts = (f"INSERT INTO {commits_table} (workflow, run) VALUES (", BoundValue(key), ", ", run_id, ")")
            session.connection.execute(ParameterizedText(parts))

    def find_earlier_runs(self, session: Session, table: TableName) -> list[str]:
        """Return the id of the last run with these params that appended to `table`, or else of runs that may have."""
        marks = {key: run_id.removeprefix(PENDING_PREFIX) for key, run_id in _read_marks(session, table.schema).items()}
        if run_id := marks.get(self._format_key(table.name)):
            return [run_id]
        last_run_ids = {key.partition(":")[0]: marks[key] for key in sorted(marks, key=marks.__getitem__)}
        if last_run_id := last_run_ids.get(self.workflow):
            return [last_run_id, marks.get(self.workflow, last_run_id)]
        suffix = self.run_id[self.run_id.rindex("-") :]
        return [run_id for run_id in last_run_ids.values() if run_id.endswith(suffix)]

    def _format_key(self, table_name: str) -> str:
        return f"{self.workflow}:{sha256(table_name.casefold().encode()).hexdigest()[:16]}"

    def is_committed(self, url: DatabaseUrl, schema: str | None) -> bool:
        """Return whether the append of this run is in the database."""
        if url.file_path and not os.path.exists(url.file_path):
            return False
        with (
            closing(Session(url, is_writable=True)) as session,
            session.connection.translate_errors("read", TableName(COMMITS_TABLE, schema)),
        ):
            self.acquire_lock(session)
            if schema and schema not in session.catalog.list_schemas():
                return False
            if COMMITS_TABLE not in session.catalog.list_tables(schema):
                return False
            run_ids = _read_marks(session, schema).values()
        if PENDING_PREFIX + self.run_id in run_ids:
            raise RunnerError(
                f"{url.label} has no transactions, and the append was interrupted, so it is unknown whether its "
                "rows were added. Check the tables, and delete the rows of that run if they are there."
            )
        return self.run_id in run_ids


def create_commits_table(session: Session, schema: str | None) -> None:
    table = TableName(COMMITS_TABLE, schema)
    text_type = session.loader.get_column_type(pa.string(), None, table, is_key=True)
    session.connection.execute(
        session.sql.compile_create_table(
            table, {"workflow": (text_type, False), "run": (text_type, False)}, ("workflow",)
        )
    )


def _read_marks(session: Session, schema: str | None) -> dict[str, str]:
    rows = session.connection.execute(
        f"SELECT workflow, run FROM {session.sql.format_table(TableName(COMMITS_TABLE, schema))}"
    )
    return dict(map(tuple, rows))
