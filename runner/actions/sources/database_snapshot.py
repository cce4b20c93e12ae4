"""Opens the snapshot from which a database source reads, and describes its tables."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from msgspec import Struct

from connectors.constraints import Relationships
from connectors.databases.model import TableName, TableScan
from connectors.databases.url import DatabaseUrl
from connectors.errors import RunnerError
from connectors.grouping import group_by
from runner.actions.sources.table_selection import TableAliases, TableSelection

if TYPE_CHECKING:
    from connectors.databases.catalog import Catalog
    from connectors.databases.session import Session

_MAX_SNAPSHOT_ATTEMPTS = 5


class Snapshot(Struct, frozen=True):
    session: Session
    scans: Sequence[TableScan]
    aliases: TableAliases
    relationships: Relationships
    input_tables: set[tuple[str, str]]
    """The identities of the tables that the scans read."""

    def close_unless_replayed(self) -> None:
        if not self.session.reader.is_replayed:
            self.close()

    def close(self) -> None:
        """Release the snapshot. It may be called more than once."""
        self.session.close()


class SnapshotRequest(Struct, frozen=True):
    selection: TableSelection
    queries: Sequence[TableScan]
    row_security: bool
    max_connections: int | None
    worker_count: int

    def open_snapshot(self, url: DatabaseUrl) -> Snapshot:
        """Connect again if a table is replaced between the start of the snapshot and the lock on that table."""
        from connectors.databases.session import Session  # Importing SQLAlchemy would slow down every start-up.

        for _ in range(_MAX_SNAPSHOT_ATTEMPTS):
            with ExitStack() as stack:
                session = stack.enter_context(closing(Session(url)))
                with session.connection.translate_errors("read"):
                    session.reader.configure_reads(
                        row_security=self.row_security,
                        max_connections=self.max_connections,
                        worker_count=self.worker_count,
                    )
                    scans, aliases, relationships = self._describe_tables(session)
                    if session.reader.lock_scans(scans):
                        input_tables = session.catalog.find_input_tables(scans)
                        stack.pop_all()
                        return Snapshot(session, scans, aliases, relationships, input_tables)
        raise RunnerError(
            f"a table in {url.label} was truncated during each of {_MAX_SNAPSHOT_ATTEMPTS} attempts to "
            "read it. Run again when it is not being replaced."
        )

    def _describe_tables(self, session: Session) -> tuple[list[TableScan], TableAliases, Relationships]:
        catalog = session.catalog
        aliases = self.selection.select_tables(catalog) if self.selection.tables or not self.queries else {}
        member_names = {table: names[0] for table, names in aliases.items()}
        keys = _reflect_keys(catalog, member_names)
        parents = catalog.find_inheritance_parents(list(aliases))
        scans = [
            TableScan(
                table,
                columns=catalog.reflect_columns(table),
                key=keys.primary.get(name, ()),
                excludes_child_tables=table in parents,
            )
            for table, name in member_names.items()
        ]
        return [*scans, *self.queries], aliases | {query.table: (query.table.name,) for query in self.queries}, keys


def _reflect_keys(catalog: Catalog, member_names: Mapping[TableName, str]) -> Relationships:
    """Return the keys among the tables of `member_names`, under the names of their members."""
    keys, tables_by_schema = Relationships(), group_by(member_names, lambda table: table.schema)
    for schema, tables in tables_by_schema.items():
        names = {table.name: member_names[table] for table in tables}
        keys |= catalog.reflect_keys(schema, list(names)).rename_tables(names)
    if len(tables_by_schema) > 1:
        keys |= Relationships(foreign=tuple(catalog.reflect_cross_schema_keys(member_names)))
    return keys
