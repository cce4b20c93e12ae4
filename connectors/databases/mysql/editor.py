"""Changes the columns of MySQL and MariaDB tables. Each statement commits, so a failed run reverts them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from connectors.databases.connection import Connection
from connectors.databases.foreign_keys import QualifiedForeignKey
from connectors.databases.model import ColumnInfo, TableName
from connectors.databases.mysql.catalog import MySqlCatalog
from connectors.databases.schema_editor import ColumnChange, SchemaEditor, UndoStep
from connectors.databases.type_capacity import (
    ANY_NUMBER,
    FLOAT32,
    FLOAT64,
    TypeCapacity,
    describe_integer,
    parse_capacity,
)
from connectors.grouping import group_by
from connectors.types.column import SourceColumnType

_INTEGER_BIT_COUNTS = {"boolean": 8, "tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_LARGE_OBJECT_BYTES = {"tiny": 2**8 - 1, "": 2**16 - 1, "medium": 2**24 - 1, "long": 2**32 - 1}
_CAPACITIES = {
    **{name: describe_integer(count) for name, count in _INTEGER_BIT_COUNTS.items()},
    **{f"{name} unsigned": describe_integer(count, is_signed=False) for name, count in _INTEGER_BIT_COUNTS.items()},
    **dict.fromkeys(("decimal", "decimal unsigned"), ANY_NUMBER),
    **{name: TypeCapacity(name, (0,)) for name in ("time", "datetime", "timestamp", "bit")},
    **{f"{size}blob": TypeCapacity("bytes", (count,)) for size, count in _LARGE_OBJECT_BYTES.items()},
    # The second limit of text is whether it keeps trailing spaces.
    **{f"{size}text": TypeCapacity("text", (count, True)) for size, count in _LARGE_OBJECT_BYTES.items()},
    "varchar": TypeCapacity("text", (1, True)),
    "char": TypeCapacity("text", (1, False)),
    "varbinary": TypeCapacity("bytes", (1,)),
    "year": TypeCapacity("year"),
    "float": FLOAT32,
    "double": FLOAT64,
}
_MAX_INDEXED_LENGTH = 768
_TYPE_ATTRIBUTES = re.compile(r"(?: COLLATE \w+| NULL| COMMENT 'UTC')+$")
_STRING = r"'(?:[^'\\]|''|\\.)*'"


class MySqlEditor(SchemaEditor):
    catalog: MySqlCatalog

    def describe_type(self, type_: SourceColumnType) -> TypeCapacity:
        capacity = parse_capacity(_strip_attributes(type_).removesuffix(" zerofill"), _CAPACITIES)
        return replace(capacity, kind="timestamp") if type_.sql_type.endswith("COMMENT 'UTC'") else capacity

    def adapt_type(self, table: TableName, column: ColumnInfo, type_: SourceColumnType) -> SourceColumnType:
        """A zoned timestamp keeps its range, and an indexed column gets a length that fits into its indexes."""
        capacity, old_capacity = self.describe_type(type_), self.describe_type(column.source_type)
        if capacity.kind == "timestamp":
            sql_type = re.sub(r"^(\w+)(?:\(\d\))?", rf"\1({capacity.limits[0]})", column.source_type.sql_type)
            return replace(type_, sql_type=sql_type)
        if re.match(r"(?i)\w*(?:text|blob)", type_.sql_type):
            rows = self.catalog.query_information_schema("index_name, column_name, sub_part", "statistics", table)
            index_sizes = [
                sum(row[0] == index for row in rows)
                for index, name, prefix in rows
                if name == column.name and not prefix
            ]
            if index_sizes:
                length = max(_MAX_INDEXED_LENGTH // max(index_sizes), old_capacity.limits[0])
                return replace(type_, sql_type=f"{'varchar' if capacity.kind == 'text' else 'varbinary'}({length})")
        return replace(type_, sql_type=_strip_attributes(type_))

    def list_type_bound_keys(self, schema: str | None) -> list[QualifiedForeignKey]:
        """The tables of `schema` are named as the load names them."""

        def rename_schema(table: TableName) -> TableName:
            is_loaded = table.schema == (schema or self.sql.dialect.default_schema_name)
            return replace(table, schema=schema) if is_loaded else table

        return [
            QualifiedForeignKey(key, rename_schema(child), rename_schema(parent))
            for key, child, parent in self.catalog.list_foreign_keys()
        ]

    def compile_changes(self, changes: Sequence[ColumnChange]) -> list[str]:
        return self._compile_alterations(changes, self._format_action)

    def apply_changes(self, changes: Sequence[ColumnChange], undo_steps: list[UndoStep]) -> None:
        reversal = self._compile_alterations(changes, lambda change: f"MODIFY {self._get_definition(change)}")
        reversal += filter(None, map(self._compile_counter_reset, changes))
        undo_steps.append(partial(_revert_changes, reversal, list(filter(None, map(self._compile_guard, changes)))))
        super().apply_changes(changes, undo_steps)

    def _compile_counter_reset(self, change: ColumnChange) -> str | None:
        """A rollback keeps the AUTO_INCREMENT counter, which may then be out of range for the old type.

        The server raises the restored counter above the greatest stored id.
        """
        if not change.column.source_type.is_identity:
            return None
        options = next(line for line in self._list_definitions(change.table) if line.startswith(")"))
        counter = re.match(r"\) ENGINE=\w+ AUTO_INCREMENT=(\d+)", options)
        return f"ALTER TABLE {self.sql.format_table(change.table)} AUTO_INCREMENT = {counter[1] if counter else 1}"

    def _compile_guard(self, change: ColumnChange) -> str | None:
        """Select a row whose number or time does not fit the old type. The server would round it silently."""
        name, capacity = self.sql.quote_name(change.column.name), self.describe_type(change.column.source_type)
        if capacity.kind == "number":
            negated_min, max_integer, scale = capacity.limits
            condition = (
                f"{name} <> round({name}, {scale}) OR truncate({name}, 0) NOT BETWEEN {-negated_min} AND {max_integer}"
            )
        elif capacity == FLOAT32:
            condition = f"{name} <> CAST({name} AS FLOAT)"
        elif change.column.fraction_digits is not None:
            condition = f"mod(microsecond({name}), {10 ** (6 - change.column.fraction_digits)}) <> 0"
        else:
            return None
        return f"SELECT 1 FROM {self.sql.format_table(change.table)} WHERE {condition} LIMIT 1"

    def _compile_alterations(
        self, changes: Sequence[ColumnChange], format_action: Callable[[ColumnChange], str]
    ) -> list[str]:
        """A column of a foreign key cannot be modified, so the key is dropped before and added again after."""
        changed_columns = {(change.table, change.column.name): change for change in changes}
        drop_statements, add_statements = [], []
        for key, child, parent in self.list_type_bound_keys(changes[0].table.schema):
            columns = [(child, name) for name in key.columns] + [(parent, name) for name in key.parent_columns]
            if key_changes := [changed_columns[column] for column in columns if column in changed_columns]:
                prefix = f"ALTER TABLE {self.sql.format_table(child)}"
                for name, definition in self._find_foreign_keys(child, key.columns).items():
                    drop_statements.append(
                        f"{prefix} DROP FOREIGN KEY {name}{self._format_index_renewal(child, key.columns)}"
                    )
                    if all(change.new_type for change in key_changes):
                        add_statements.append(f"{prefix} ADD {definition}")
        alter_statements = [
            f"ALTER TABLE {self.sql.format_table(table)} {', '.join(map(format_action, table_changes))}"
            for table, table_changes in group_by(changes, lambda change: change.table).items()
        ]
        return list(dict.fromkeys([*drop_statements, *alter_statements, *add_statements]))

    def _format_index_renewal(self, table: TableName, columns: Sequence[str]) -> str:
        """An index that the server created for a foreign key would get another name when the key is added again."""
        pattern = rf"KEY (`.*`) \({re.escape(self.sql.format_names(columns).replace('`, `', '`,`'))}\)"
        matches = filter(None, (re.fullmatch(pattern, line) for line in self._list_definitions(table)))
        return "".join(f", DROP KEY {match[1]}, ADD {match[0]}" for match in matches)

    def _find_foreign_keys(self, table: TableName, columns: Sequence[str]) -> dict[str, str]:
        """Return the definitions of the foreign keys on `columns`, by their quoted names."""
        pattern = rf"CONSTRAINT (`.*`) FOREIGN KEY \({re.escape(self.sql.format_names(columns))}\)"
        return {match[1]: line for line in self._list_definitions(table) if (match := re.match(pattern, line))}

    def _format_action(self, change: ColumnChange) -> str:
        """MODIFY replaces the whole definition, so it repeats the collation, the default and the comment."""
        name, new_type = self.sql.quote_name(change.column.name), change.new_type
        if new_type is None:
            return f"DROP COLUMN {name}"
        kinds = {self.describe_type(type_).kind for type_ in (new_type, change.column.source_type)}
        if len(kinds) > 1 and kinds != {"number", "float"}:  # The old attributes may be invalid for the new type.
            nullability = "NULL" if new_type.nullable else "NOT NULL"
            return f"MODIFY {name} {new_type.sql_type.removesuffix(' NULL')} {nullability}"
        definition = self._get_definition(change)
        if change.changes_type:
            sql_type = _strip_attributes(new_type)
            attributes = definition.removeprefix(f"{name} {_strip_attributes(change.column.source_type)}")
            if re.match(r"(?i)\w*(?:text|blob)", sql_type):  # MySQL accepts only an expression as their default.
                attributes = _replace_outside_strings(f"DEFAULT ({_STRING})", r"DEFAULT (\1)", attributes)
            if not re.match(r"(?i)\w*int", sql_type):
                attributes = _replace_outside_strings(" AUTO_INCREMENT", "", attributes)
            definition = f"{name} {sql_type}{attributes}"
        if change.drops_not_null:
            definition = name + _replace_outside_strings(" NOT NULL", " NULL", definition.removeprefix(name))
        return f"MODIFY {definition}"

    def _get_definition(self, change: ColumnChange) -> str:
        prefix = f"{self.sql.quote_name(change.column.name)} "
        return next(line for line in self._list_definitions(change.table) if line.startswith(prefix))

    def _list_definitions(self, table: TableName) -> list[str]:
        """Return the columns, indexes and constraints of `table`, as SHOW CREATE TABLE prints them."""
        self.connection.execute("SET sql_quote_show_create = 1")
        statement: str = self.connection.execute(f"SHOW CREATE TABLE {self.sql.format_table(table)}")[0][1]
        return [line.strip().removesuffix(",") for line in statement.split("\n")[1:]]


def _strip_attributes(type_: SourceColumnType) -> str:
    return _TYPE_ATTRIBUTES.sub("", type_.sql_type)


def _replace_outside_strings(pattern: str, replacement: str, sql: str) -> str:
    """Replace the first match of `pattern` that does not start inside a string literal."""
    for match in re.finditer(f"{pattern}|{_STRING}", sql):
        if not match[0].startswith("'"):
            return sql[: match.start()] + match.expand(replacement) + sql[match.end() :]
    return sql


def _revert_changes(statements: Sequence[str], guards: Sequence[str], connection: Connection) -> None:
    """The columns stay wide if another session has stored a value that needs that."""
    if not any(map(connection.execute, guards)):
        for statement in statements:
            with suppress(Exception):  # If the changes failed midway, some foreign keys are already dropped.
                connection.execute(statement)
