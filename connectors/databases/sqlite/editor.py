"""Changes the columns of SQLite tables."""

import re
from collections.abc import Sequence

import pyarrow as pa
from msgspec.structs import replace

from connectors.databases.model import ColumnInfo, TableName
from connectors.databases.schema_editor import ColumnChange
from connectors.databases.sqlite.types import describe_column
from connectors.databases.table_definition import TableDefinition
from connectors.databases.table_rebuild import RebuildingEditor
from connectors.databases.type_capacity import ANY_TEXT, FLOAT64, TypeCapacity, describe_decimal, describe_integer
from connectors.types.column import SourceColumnType

_CAPACITIES = {pa.int64(): describe_integer(64), pa.float64(): FLOAT64, pa.string(): ANY_TEXT}


class SqliteEditor(RebuildingEditor):
    def describe_type(self, type_: SourceColumnType) -> TypeCapacity:
        """SQLite ignores lengths, so types differ only if they are read as different types."""
        info = describe_column("", type_.sql_type, is_nullable=True, is_identity=False, is_generated=False)
        arrow_type = info.type or info.source_type.preferred_type
        if arrow_type and pa.types.is_decimal(arrow_type):
            return describe_decimal(arrow_type.precision, arrow_type.scale)
        return _CAPACITIES.get(arrow_type) or TypeCapacity(str(arrow_type or info.wire_type))

    def adapt_type(self, table: TableName, column: ColumnInfo, type_: SourceColumnType) -> SourceColumnType:
        """Stored numbers stay numbers, and decimals that are stored as text stay text."""
        name = "DECIMAL_TEXT" if column.wire_type == "text" else "NUMERIC"
        return replace(type_, sql_type=re.sub(r"(?i)^(?:NUMERIC|DECIMAL)(?:_TEXT)?", name, type_.sql_type))

    def compile_script(self, changes: Sequence[ColumnChange]) -> list[str]:
        """With foreign keys enabled, DROP TABLE would cascade."""
        statements = super().compile_script(changes)
        return statements if len(statements) == 1 else ["PRAGMA foreign_keys = OFF", *statements]

    def _list_definition_statements(self, table: TableName) -> list[str]:
        driver = self.connection.driver
        query = (
            "SELECT sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND sql NOT NULL ORDER BY type <> 'table'"
        )
        statements = [statement for (statement,) in driver.execute(query, (table.name,))]
        if self.connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'"):
            query = "SELECT quote(name), seq FROM sqlite_sequence WHERE name = ?"
            for name, last_id in driver.execute(query, (table.name,)):
                statements.append(f"UPDATE sqlite_sequence SET seq = {last_id} WHERE name = {name}")
        return statements

    def _compile_alter_table(self, change: ColumnChange) -> list[str] | None:
        table, name = change.table, change.column.name
        create_statement, *other_statements = self._list_definition_statements(table)
        is_indexed = any(self._depends_on(statement, table, name) for statement in other_statements)
        if change.new_type or is_indexed or TableDefinition(create_statement).is_constrained(name):
            return None
        return [self.sql.compile_drop_column(table, name)]

    def _format_copied_value(self, change: ColumnChange) -> str:
        """A decimal that is stored as text gets the new scale, so that it still equals the input's key."""
        assert change.new_type
        name = self.sql.quote_name(change.column.name)
        old, new = self.describe_type(change.column.source_type), self.describe_type(change.new_type)
        if change.column.wire_type != "text" or {old.kind, new.kind} != {"number"} or new.limits[2] <= old.limits[2]:
            return name
        zeros = "0" * int(new.limits[2])
        return f"{name} || CASE WHEN instr({name}, '.') THEN '{zeros[int(old.limits[2]) :]}' ELSE '.{zeros}' END"
