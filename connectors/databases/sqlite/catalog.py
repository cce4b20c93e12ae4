"""Queries SQLite's schema table and pragmas."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from connectors.batch.batch import match_name
from connectors.constraints import Relationships
from connectors.databases.catalog import SqlAlchemyCatalog
from connectors.databases.model import ColumnInfo, TableName
from connectors.databases.sqlite.types import describe_column

_SHADOW_SUFFIXES = (
    "data",
    "idx",
    "content",
    "docsize",
    "config",
    "segments",
    "segdir",
    "stat",
    "node",
    "parent",
    "rowid",
)

_TRIGGER_EVENT = re.compile(r"""(?is)"[^"]*"|'[^']*'|`[^`]*`|\[[^]]*]|--[^\n]*|/\*.*?\*/|\b(DELETE|INSERT|UPDATE)\b""")


class SqliteCatalog(SqlAlchemyCatalog):
    def list_tables(self, schema: str | None) -> list[str]:
        """The shadow tables in which a virtual table stores its index are excluded."""
        query = "SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL TABLE%'"
        shadow_names = {
            f"{name}_{suffix}" for name in self.connection.query_column(query) for suffix in _SHADOW_SUFFIXES
        }
        return [name for name in super().list_tables(schema) if name not in shadow_names]

    def reflect_keys(self, schema: str | None, table_names: Sequence[str]) -> Relationships:
        """A key may name its columns in another letter case, or omit those of the parent."""
        keys = super().reflect_keys(schema, table_names)
        foreign_keys = tuple(
            replace(key, parent_columns=key.parent_columns or keys.primary.get(key.parent, ())) for key in keys.foreign
        )
        columns = {name: [info.name for info in self.reflect_columns(TableName(name))] for name in table_names}
        return replace(keys, foreign=foreign_keys).rename_columns(lambda table, name: match_name(name, columns[table]))

    def reflect_columns(self, table: TableName) -> list[ColumnInfo]:
        query = 'SELECT name, type, "notnull", pk > 0, hidden > 1 FROM pragma_table_xinfo(?) WHERE hidden <> 1'
        rows = self.connection.driver.execute(query, (table.name,)).fetchall()
        key_names = [name for name, _, _, is_key, _ in rows if is_key]
        columns = []
        for name, sql_type, is_not_null, _, is_generated in rows:
            is_rowid = key_names == [name] and sql_type.upper() == "INTEGER"
            is_nullable = not (is_not_null or is_rowid)
            columns.append(
                describe_column(
                    name, sql_type, is_nullable=is_nullable, is_identity=is_rowid, is_generated=bool(is_generated)
                )
            )
        return columns

    def can_divert_rows(self, table: TableName) -> bool:
        return self._has_schema_entry("type = 'trigger' AND tbl_name = ? COLLATE NOCASE", table)

    def has_update_triggers(self, table: TableName) -> bool:
        """The first keyword that names an event is the trigger's. Quoted names and comments are skipped."""
        query = "SELECT sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE"
        return any(
            next(filter(None, _TRIGGER_EVENT.findall(statement))).upper() == "UPDATE"
            for (statement,) in self.connection.driver.execute(query, (table.name,))
        )

    def has_collations(self, table: TableName) -> bool:
        return self._has_schema_entry("name = ? COLLATE NOCASE AND sql LIKE '%COLLATE%'", table)

    def has_rowid(self, table: TableName) -> bool:
        """Return whether `table` is certainly an ordinary table in which no column hides `_rowid_`."""
        return self._has_schema_entry("name = ? AND sql LIKE 'CREATE TABLE%' AND sql NOT LIKE '%rowid%'", table)

    def _has_schema_entry(self, condition: str, table: TableName) -> bool:
        query = f"SELECT 1 FROM sqlite_master WHERE {condition}"
        return self.connection.driver.execute(query, (table.name,)).fetchone() is not None
