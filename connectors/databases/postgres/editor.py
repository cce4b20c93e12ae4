"""Changes the columns of PostgreSQL tables."""

import math
from collections.abc import Iterator, Sequence

import pyarrow as pa
from msgspec.structs import replace

from connectors.databases.model import TableName, create_stage_name
from connectors.databases.postgres.catalog import PostgresCatalog
from connectors.databases.postgres.connection import PostgresConnection
from connectors.databases.schema_editor import ColumnChange, SchemaEditor
from connectors.databases.type_capacity import (
    ANY_NUMBER,
    ANY_TEXT,
    FLOAT32,
    FLOAT64,
    TypeCapacity,
    describe_enum,
    describe_integer,
    parse_capacity,
)
from connectors.grouping import group_by
from connectors.types.column import SourceColumnType

_INTEGERS = {"smallint": 16, "int2": 16, "integer": 32, "int4": 32, "bigint": 64, "int8": 64}
_CAPACITIES = {
    **{name: describe_integer(bit_count) for name, bit_count in _INTEGERS.items()},
    **dict.fromkeys(("real", "float4"), FLOAT32),
    **dict.fromkeys(("double precision", "float8"), FLOAT64),
    **dict.fromkeys(("text", "character varying"), ANY_TEXT),
    **dict.fromkeys(("boolean", "bool"), TypeCapacity("boolean")),
    **dict.fromkeys(("time", "time without time zone"), TypeCapacity("time", (6,))),
    **dict.fromkeys(("timestamp", "timestamp without time zone"), TypeCapacity("timestamp", (6,))),
    **dict.fromkeys(("timestamptz", "timestamp with time zone"), TypeCapacity("timestamptz", (6,))),
    "numeric": ANY_NUMBER,
    "time with time zone": TypeCapacity("timetz", (6,)),
    "interval": TypeCapacity("interval", (6,)),
    "bit varying": TypeCapacity("bits", (math.inf,)),
}
_ENUM_COLUMNS = (
    "SELECT attrelid::regclass::text, quote_ident(attname), atttypid <> t.oid, pg_get_expr(adbin, adrelid) "
    "FROM pg_type t JOIN pg_attribute ON atttypid IN (t.oid, typarray) AND attinhcount = 0 "
    "JOIN pg_class c ON c.oid = attrelid AND relkind IN ('r', 'p') "
    "LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum WHERE t.oid = {}::regtype"
)
_FOREIGN_KEYS = (
    "SELECT conrelid::regclass::text, quote_ident(conname), pg_get_constraintdef(k.oid) "
    "FROM pg_attribute JOIN pg_constraint k ON contype = 'f' AND conparentid = 0 "
    "AND (conrelid = attrelid AND attnum = ANY(conkey) OR confrelid = attrelid AND attnum = ANY(confkey)) WHERE {}"
)


class PostgresEditor(SchemaEditor):
    connection: PostgresConnection
    catalog: PostgresCatalog

    def describe_type(self, type_: SourceColumnType) -> TypeCapacity:
        if type_.enum_labels:
            return describe_enum(type_.enum_labels, "text[]" if type_.sql_type.endswith("[]") else "text")
        return parse_capacity(type_.sql_type, _CAPACITIES)

    def choose_type(
        self, type_: pa.DataType, source_type: SourceColumnType | None, table: TableName, *, is_key: bool
    ) -> SourceColumnType:
        if source_type and source_type.enum_labels:
            return source_type
        return super().choose_type(type_, source_type, table, is_key=is_key)

    def compile_changes(self, changes: Sequence[ColumnChange]) -> list[str]:
        dropped_keys = self._list_blocking_keys(changes)
        statements = [f"ALTER TABLE {table} DROP CONSTRAINT {name}" for table, name, _ in dropped_keys]
        enums = {enum: change.new_type for change in changes if (enum := self._find_new_enum(change))}
        for enum, type_ in enums.items():
            assert type_
            statements += self._compile_enum(enum, type_.enum_labels)
        for table, table_changes in group_by(changes, lambda change: change.table).items():
            prefix = f"ALTER TABLE {self.sql.format_table(table)}"
            for change in table_changes:
                statements += self._compile_sequence_change(change)
            # In one statement, the table is rewritten once, and both ends of a self-reference change together.
            if actions := [action for change in table_changes for action in self._iter_actions(change)]:
                statements.append(f"{prefix} {', '.join(actions)}")
        kept_keys = [key for key, is_kept in dropped_keys.items() if is_kept]
        return statements + [f"ALTER TABLE {table} ADD CONSTRAINT {name} {key}" for table, name, key in kept_keys]

    def _changes_kind(self, change: ColumnChange) -> bool:
        old, new = change.column.source_type, change.new_type
        return new is not None and self.describe_type(new).kind != self.describe_type(old).kind

    def _format_attribute_condition(self, change: ColumnChange) -> str:
        name = self.connection.quote_literal(change.column.name)
        return f"attrelid = {self.catalog.format_oid(change.table)} AND attname = {name}"

    def _list_blocking_keys(self, changes: Sequence[ColumnChange]) -> dict[tuple[str, ...], bool]:
        """Map the table, name and definition of each foreign key that prevents `changes` to whether it is restored."""
        keys: dict[tuple[str, ...], bool] = {}
        for change in changes:
            if not change.new_type or self._changes_kind(change) or change.column.source_type.enum_labels:
                query = _FOREIGN_KEYS.format(self._format_attribute_condition(change))
                for key in map(tuple, self.connection.execute(query)):
                    keys[key] = keys.get(key, True) and change.new_type is not None
        return keys

    def _iter_actions(self, change: ColumnChange) -> Iterator[str]:
        name, old_type, new_type = self.sql.quote_name(change.column.name), change.column.source_type, change.new_type
        if new_type is None:
            yield f"DROP COLUMN {name}"
            return
        if change.drops_not_null:
            yield f"ALTER COLUMN {name} DROP NOT NULL"
        if enum := self._find_new_enum(change):
            sql_type = f"{enum}[]" if new_type.sql_type.endswith("[]") else enum
            if new_type.sql_type != old_type.sql_type:
                yield f"ALTER COLUMN {name} TYPE {sql_type} USING {name}::text::{sql_type}"
        elif change.changes_type:
            conversion = f" USING {name}::{new_type.sql_type}" if self._changes_kind(change) else ""
            yield f"ALTER COLUMN {name} TYPE {new_type.sql_type}{conversion}"

    def _compile_sequence_change(self, change: ColumnChange) -> list[str]:
        """The sequence of a serial column has its own type, and an identity column must have an integer type."""
        if not (change.new_type and change.changes_type and change.column.source_type.is_identity):
            return []
        table, name = self.sql.format_table(change.table), self.sql.quote_name(change.column.name)
        if change.new_type.sql_type not in _INTEGERS:
            return [f"ALTER TABLE {table} ALTER COLUMN {name} DROP IDENTITY IF EXISTS"]
        sequences = self.connection.query_column(
            "SELECT pg_get_serial_sequence(attrelid::regclass::text, attname) FROM pg_attribute "
            f"WHERE {self._format_attribute_condition(change)} AND attidentity = ''"
        )
        return [f"ALTER SEQUENCE {sequence} AS {change.new_type.sql_type}" for sequence in sequences]

    def _find_new_enum(self, change: ColumnChange) -> str | None:
        """Return the formatted name of the enum that the column gets, if it gets one or its labels change."""
        if not (change.new_type and change.new_type.enum_labels and change.changes_type):
            return None
        if change.new_type.sql_type != change.column.source_type.sql_type:
            return self.sql.format_table(replace(change.table, name=change.new_type.sql_type.removesuffix("[]")))
        query = f"SELECT atttypid::regtype::text FROM pg_attribute WHERE {self._format_attribute_condition(change)}"
        return str(self.connection.query_value(query)).removesuffix("[]")

    def _compile_enum(self, enum: str, labels: Sequence[str]) -> list[str]:
        """Create `enum`, or replace it in all tables. A label from ADD VALUE would be unusable until the commit."""
        quote_literal = self.connection.quote_literal
        create_statement = f"CREATE TYPE {enum} AS ENUM ({', '.join(map(quote_literal, labels))})"
        if not self.catalog.has_type(enum):
            return [create_statement]
        old_name = create_stage_name().name
        schema = self.connection.query_value(
            f"SELECT typnamespace::regnamespace::text FROM pg_type WHERE oid = {quote_literal(enum)}::regtype"
        )
        statements = [f"ALTER TYPE {enum} RENAME TO {old_name}", create_statement]
        for table, name, is_array, default in self.connection.execute(_ENUM_COLUMNS.format(quote_literal(enum))):
            column, sql_type = f"ALTER COLUMN {name}", f"{enum}[]" if is_array else enum
            actions = f"{column} TYPE {sql_type} USING {name}::text::{sql_type}"
            if default:
                actions = f"{column} DROP DEFAULT, {actions}, {column} SET DEFAULT {default}"
            statements.append(f"ALTER TABLE {table} {actions}")
        return [*statements, f"DROP TYPE {schema}.{old_name}"]
