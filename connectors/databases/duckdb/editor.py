"""Changes the columns of DuckDB tables."""

from connectors.constraints import Relationships
from connectors.databases.duckdb.catalog import DuckDbCatalog
from connectors.databases.foreign_keys import QualifiedForeignKey
from connectors.databases.model import TableName
from connectors.databases.schema_editor import ColumnChange
from connectors.databases.table_definition import TableDefinition
from connectors.databases.table_rebuild import RebuildingEditor
from connectors.databases.type_capacity import (
    ANY_NUMBER,
    ANY_TEXT,
    FLOAT32,
    FLOAT64,
    TypeCapacity,
    describe_integer,
    parse_capacity,
)
from connectors.types.column import SourceColumnType

_INTEGER_BIT_COUNTS = {"tinyint": 8, "smallint": 16, "integer": 32, "bigint": 64, "hugeint": 128}
_TIMESTAMP_DIGITS = {"timestamp_s": 0, "timestamp_ms": 3, "timestamp": 6, "timestamp_ns": 9}
_CAPACITIES = {
    **{name: describe_integer(bit_count) for name, bit_count in _INTEGER_BIT_COUNTS.items()},
    **{f"u{name}": describe_integer(bit_count, is_signed=False) for name, bit_count in _INTEGER_BIT_COUNTS.items()},
    **{name: TypeCapacity("timestamp", (digit_count,)) for name, digit_count in _TIMESTAMP_DIGITS.items()},
    "decimal": ANY_NUMBER,
    "float": FLOAT32,
    "double": FLOAT64,
    "varchar": ANY_TEXT,
}


class DuckDbEditor(RebuildingEditor):
    catalog: DuckDbCatalog

    def describe_type(self, type_: SourceColumnType) -> TypeCapacity:
        return parse_capacity(str(self.connection.driver.sqltype(type_.sql_type)), _CAPACITIES)

    def list_type_bound_keys(self, schema: str | None) -> list[QualifiedForeignKey]:
        return [
            QualifiedForeignKey(key, TableName(key.table, schema), TableName(key.parent, schema))
            for key in self._reflect_keys(schema).foreign
        ]

    def _reflect_keys(self, schema: str | None) -> Relationships:
        return self.catalog.reflect_keys(schema, self.catalog.list_tables(schema))

    def _list_definition_statements(self, table: TableName) -> list[str]:
        return [statement.rstrip("; ") for statement in self.catalog.list_definition_statements(table)]

    def _compile_alter_table(self, change: ColumnChange) -> list[str] | None:
        """DuckDB cannot alter a table that has an index or a foreign key, or a column that has a constraint."""
        table, name = change.table, change.column.name
        if (
            self.catalog.query_metadata("1", "duckdb_indexes", table)
            or any(table.name in (key.table, key.parent) for key in self._reflect_keys(table.schema).foreign)
            or TableDefinition(self._list_definition_statements(table)[0]).is_constrained(name)
        ):
            return None
        if not change.new_type:
            return [self.sql.compile_drop_column(table, name)]
        prefix = f"ALTER TABLE {self.sql.format_table(table)} ALTER COLUMN {self.sql.quote_name(name)}"
        statements = [f"{prefix} TYPE {change.new_type.sql_type}"] if change.changes_type else []
        return [*statements, f"{prefix} DROP NOT NULL"] if change.drops_not_null else statements

    def _add_dependent_tables(self, tables: list[TableName]) -> list[TableName]:
        """A table cannot be dropped while another references it."""
        if not tables:
            return []
        schema = tables[0].schema
        keys, names = self._reflect_keys(schema), [table.name for table in tables]
        for name in names:  # The list grows until it has all descendants.
            names += {key.table for key in keys.foreign if key.parent == name}.difference(names)
        return [TableName(name, schema) for name in keys.sort_parents_first(names)]
