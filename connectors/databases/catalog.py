"""Reflects the tables, views, columns and keys of a database."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import ClassVar

import pyarrow as pa
import sqlalchemy as sa
from msgspec.structs import replace
from sqlalchemy.engine.interfaces import ReflectedColumn

from connectors.constraints import ForeignKey, Relationships
from connectors.databases.connection import Connection, SqlAlchemyConnection
from connectors.databases.model import ColumnInfo, TableName, TableScan
from connectors.databases.types import from_sqlalchemy_type
from connectors.grouping import group_by
from connectors.types.column import SourceColumnType


class Catalog(ABC):
    """In each method, a `schema` of None is the connection's default schema."""

    system_schemas: ClassVar[str] = "(?i)information_schema"
    """A regular expression for the schemas that a glob does not select."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.sql = connection, connection.sql

    @property
    def ignores_case(self) -> bool:
        """Whether table names that differ only in letter case name the same table."""
        return True

    @abstractmethod
    def list_schemas(self) -> list[str]: ...

    @abstractmethod
    def list_tables(self, schema: str | None) -> list[str]: ...

    @abstractmethod
    def list_views(self, schema: str | None) -> list[str]:
        """Return the relations that a source reads only if it names them."""

    @abstractmethod
    def get_view_definition(self, view: TableName) -> str:
        """Return the SQL of `view`, or an empty string if it is unavailable."""

    @abstractmethod
    def reflect_keys(self, schema: str | None, table_names: Sequence[str]) -> Relationships:
        """Return the primary keys of the tables, and the foreign keys between them."""

    def reflect_cross_schema_keys(self, table_names: Mapping[TableName, str]) -> list[ForeignKey]:
        """Return the foreign keys from one schema to another among these tables, under the names that they map to."""
        return []

    @abstractmethod
    def reflect_columns(self, table: TableName) -> list[ColumnInfo]: ...

    def get_database_identity(self) -> object:
        """Return a value that is equal for two connections to the same database."""
        return self.connection.url.label

    def get_table_identity(self, table: TableName) -> tuple[str, str]:
        """Return a value that is equal for all names of one table."""
        schema = table.schema or self.sql.dialect.default_schema_name or "main"
        name = f"{schema}.{table.name}"
        return self.connection.url.label, name.casefold() if self.ignores_case else name

    def find_input_tables(self, scans: Sequence[TableScan]) -> set[tuple[str, str]]:
        """Return the identities of the tables that `scans` read, directly or through views."""

        @cache
        def list_existing_views(schema: str | None) -> list[str]:
            return self.list_views(schema) if schema is None or schema in self.list_schemas() else []

        pending: list[TableName] = []
        for scan in scans:
            pending += _find_referenced_tables(scan.query.text) if scan.query else [scan.table]
        visited: set[TableName] = set()
        while pending:
            if (table := pending.pop()) not in visited:
                visited.add(table)
                if table.name in list_existing_views(table.schema):
                    pending += self.get_view_dependencies(table)
        return {self.get_table_identity(table) for table in visited}

    def get_view_dependencies(self, view: TableName) -> list[TableName]:
        return _find_referenced_tables(self.get_view_definition(view))

    def find_inheritance_parents(self, tables: Sequence[TableName]) -> set[TableName]:
        """Return those of `tables` from which another of them inherits."""
        return set()

    def has_child_tables(self, table: TableName) -> bool:
        """Return whether other tables inherit from `table`, so that a query on it also returns their rows."""
        return False

    def format_table_only(self, table: TableName) -> str:
        """Format a reference to `table` that excludes the tables that inherit from it."""
        return self.sql.format_table(table)

    def can_divert_rows(self, table: TableName) -> bool:
        """Return whether a trigger or a rule on `table` may drop a row, or store it in another table."""
        return False

    def has_update_triggers(self, table: TableName) -> bool:
        """Return whether an UPDATE of `table` may run a trigger or a rule."""
        return False


class SqlAlchemyCatalog(Catalog):
    connection: SqlAlchemyConnection
    single_precision_types: ClassVar[Collection[str]] = ()
    """The SQL types that store 32-bit floats."""
    fraction_digits: ClassVar[Mapping[str, int]] = {}
    """The digits of a fraction of a second, for the SQL types whose precision SQLAlchemy does not report."""
    arrow_types: ClassVar[Mapping[str, pa.DataType]] = {}
    """Overrides `from_sqlalchemy_type` for these SQL types."""

    def list_schemas(self) -> list[str]:
        return self.connection.call_inspector(lambda inspector: inspector.get_schema_names())

    def list_tables(self, schema: str | None) -> list[str]:
        return self.connection.call_inspector(lambda inspector: inspector.get_table_names(schema))

    def list_views(self, schema: str | None) -> list[str]:
        return self.connection.call_inspector(lambda inspector: inspector.get_view_names(schema))

    def get_view_definition(self, view: TableName) -> str:
        try:
            return self.connection.call_inspector(
                lambda inspector: inspector.get_view_definition(view.name, view.schema) or ""
            )
        except NotImplementedError, sa.exc.SQLAlchemyError:
            return ""

    def reflect_keys(self, schema: str | None, table_names: Sequence[str]) -> Relationships:
        constraints = self.connection.call_inspector(
            lambda inspector: inspector.get_multi_pk_constraint(schema, filter_names=table_names)
        )
        primary_keys = {
            table: tuple(constraint["constrained_columns"])
            for (_, table), constraint in constraints.items()
            if constraint["constrained_columns"]
        }
        names = {TableName(name, schema): name for name in table_names}
        return Relationships(primary_keys, tuple(self._find_foreign_keys(schema, table_names, names)))

    def reflect_cross_schema_keys(self, table_names: Mapping[TableName, str]) -> list[ForeignKey]:
        keys = []
        for schema, tables in group_by(table_names, lambda table: table.schema).items():
            parent_names = {table: name for table, name in table_names.items() if table.schema != schema}
            for key in self._find_foreign_keys(schema, [table.name for table in tables], parent_names):
                keys.append(replace(key, table=table_names[TableName(key.table, schema)]))
        return keys

    def _find_foreign_keys(
        self, schema: str | None, table_names: Sequence[str], parent_names: Mapping[TableName, str]
    ) -> Iterator[ForeignKey]:
        """Yield the keys of `table_names` that reference one of `parent_names`, with the name that it maps to."""
        names_by_identity = {self.get_table_identity(table): name for table, name in parent_names.items()}
        for parent_schema, key in self._list_foreign_keys(schema, table_names):
            parent = TableName(key.parent, parent_schema)
            if name := parent_names.get(parent) or names_by_identity.get(self.get_table_identity(parent)):
                yield replace(key, parent=name)

    def _list_foreign_keys(self, schema: str | None, table_names: Sequence[str]) -> list[tuple[str | None, ForeignKey]]:
        """Return each foreign key of `table_names`, with the schema of its parent."""
        constraints_by_table = self.connection.call_inspector(
            lambda inspector: inspector.get_multi_foreign_keys(schema, filter_names=table_names)
        )
        keys = []
        for (_, table), constraints in sorted(constraints_by_table.items(), key=lambda item: item[0][1]):
            for constraint in constraints:
                columns, parent_columns = constraint["constrained_columns"], constraint["referred_columns"]
                key = ForeignKey(table, tuple(columns), constraint["referred_table"], tuple(parent_columns))
                keys.append((constraint["referred_schema"] or schema, key))
        return keys

    def reflect_columns(self, table: TableName) -> list[ColumnInfo]:
        columns = self.connection.call_inspector(lambda inspector: inspector.get_columns(table.name, table.schema))
        return list(map(self._describe_column, columns))

    def _describe_column(self, column: ReflectedColumn) -> ColumnInfo:
        sqlalchemy_type = column["type"]
        sql_type = "" if isinstance(sqlalchemy_type, sa.types.NullType) else self.sql.format_type(sqlalchemy_type)
        arrow_type = self.arrow_types.get(sql_type) or from_sqlalchemy_type(sqlalchemy_type)
        fraction_digits = None
        if arrow_type and (pa.types.is_timestamp(arrow_type) or pa.types.is_time(arrow_type)):
            fraction_digits = self.fraction_digits.get(sql_type, getattr(sqlalchemy_type, "precision", None))
        return ColumnInfo(
            column["name"],
            arrow_type,
            SourceColumnType(self.sql.dialect.name, sql_type, column["nullable"], is_inferred=arrow_type is None),
            max_length=getattr(sqlalchemy_type, "length", None) if arrow_type == pa.string() else None,
            fraction_digits=fraction_digits,
            is_generated="computed" in column,
            is_single_precision=sql_type in self.single_precision_types,
        )


def _find_referenced_tables(query: str) -> list[TableName]:
    """Return each table of `query` both as written and in lower case, since the database may fold names."""
    names = [parts for written in _find_qualified_names(query) for parts in (written, list(map(str.lower, written)))]
    return [TableName(parts[-1], parts[-2] if len(parts) > 1 else None) for parts in names]


def _find_qualified_names(query: str) -> list[list[str]]:
    """Return the parts of each qualified name that follows FROM, JOIN or TABLE. It is a heuristic, not a parser."""
    name = r'(?:"[^"]+"|`[^`]+`|\[[^\]]+\]|\w+)'
    qualified = rf"{name}(?:\s*\.\s*{name})*"
    table_lists = re.findall(
        rf"(?i)\b(?:from|join|table)\b[\s(]*(?:only\s+)?((?:{qualified}(?:\s+(?:as\s+)?{name})?\s*,\s*)*{qualified})",
        query,
    )
    matches = (re.match(rf"\s*({qualified})", item) for table_list in table_lists for item in table_list.split(","))
    return [[part.strip('"`[]') for part in re.findall(name, match[1])] for match in matches if match]
