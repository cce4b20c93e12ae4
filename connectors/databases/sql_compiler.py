"""Generates standard SQL. A dialect subclasses `SqlCompiler` where its syntax differs. Nothing here connects."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.schema import CreateTable
from sqlalchemy.types import TypeEngine

from connectors.constraints import ForeignKey, KeyColumns
from connectors.databases.model import TableName, TableScan
from connectors.databases.types import RawSqlType, to_sqlalchemy_type, to_storable_type
from connectors.parameterized_text import ParameterizedText, TextParts


class SqlCompiler:
    """In statements on two tables, the alias `t` is the target and `s` is its stage."""

    type_overrides: ClassVar[Mapping[pa.DataType, str]] = {}
    """The SQL type of a new column by storable Arrow type, where SQLAlchemy's choice would lose data."""
    first_row_clause = " LIMIT 1"
    """Ends a query of which one row is enough. It is empty if the dialect has no LIMIT."""
    add_column_keyword = "ADD COLUMN"
    referenced_key_keyword: str | None = "UNIQUE"
    """Declares the columns that a foreign key references. None if the dialect has no such constraint."""
    constraint_suffix = ""
    """Follows each primary and foreign key."""
    insert_keyword = "INSERT"
    insert_suffix = ""
    """Follows the column list of an INSERT."""
    key_bitmap_template = ""
    """An aggregate that sets bit `{} & 63` for each distinct integer `{}`. It is empty if the dialect has none."""

    def __init__(self, dialect: sa.Dialect) -> None:
        self.dialect = dialect

    def quote_name(self, name: str) -> str:
        """Where names fold to upper case, a plain lower-case `name` stays unquoted, as is conventional there."""
        preparer = self.dialect.identifier_preparer
        folds_names = getattr(self.dialect, "requires_name_normalize", False)
        return self._unescape_percents(preparer.quote(name) if folds_names else preparer.quote_identifier(name))

    def _unescape_percents(self, sql: str) -> str:
        """SQLAlchemy doubles `%` for some drivers, and would do so again when the statement is executed."""
        doubles_percents = "%%" in self.dialect.identifier_preparer.quote_identifier("%")
        return sql.replace("%%", "%") if doubles_percents else sql

    def format_names(self, names: Sequence[str], prefix: str = "") -> str:
        return ", ".join(prefix + self.quote_name(name) for name in names)

    def format_table(self, table: TableName) -> str:
        return ".".join(self.quote_name(name) for name in (table.schema, table.name) if name)

    def format_join_condition(self, left: Sequence[str], right: Sequence[str], aliases: str = "ts") -> str:
        """Equate the columns `left` and `right`, whose table aliases are the two letters of `aliases`."""
        return " AND ".join(
            f"{aliases[0]}.{self.quote_name(left_name)} = {aliases[1]}.{self.quote_name(right_name)}"
            for left_name, right_name in zip(left, right, strict=True)
        )

    def format_is_distinct(self, left: str, right: str) -> str:
        return f"{left} IS DISTINCT FROM {right}"

    def format_type(self, type_: TypeEngine[Any]) -> str:
        return type_.compile(self.dialect)

    def choose_column_type(self, type_: pa.DataType, *, is_key: bool) -> TypeEngine[Any]:
        """Return the type of a new column for Arrow's `type_`. A type without a counterpart is stored as text."""
        type_ = to_storable_type(type_)
        if pa.types.is_floating(type_):
            type_ = pa.float64()
        if type_ in self.type_overrides:
            return RawSqlType(self.type_overrides[type_])
        return to_sqlalchemy_type(type_) or self._choose_text_type(is_key=is_key)

    def _choose_text_type(self, *, is_key: bool) -> TypeEngine[Any]:
        return sa.Text()

    # Queries

    def format_scan_source(self, scan: TableScan) -> str:
        return self.format_table(scan.table)

    def format_select_list(self, scan: TableScan) -> str:
        return ", ".join(info.select_template.replace("{}", self.quote_name(info.name)) for info in scan.columns)

    def compile_scan(self, scan: TableScan, select_list: str = "", source_suffix: str = "") -> ParameterizedText:
        """Select the columns of `scan`, or else `select_list`. `source_suffix` follows the table's name."""
        if scan.query:
            return scan.query
        select_list = select_list or self.format_select_list(scan)
        parts: TextParts = (f"SELECT {select_list} FROM {self.format_scan_source(scan)}{source_suffix}",)
        if condition := scan.where or scan.filter:
            parts += (" WHERE ", *condition.parts)
        if scan.limit is not None:
            parts += (f" LIMIT {scan.limit}",)
        return ParameterizedText(parts)

    def format_offset_clause(self, offset: int) -> str:
        """Return the end of an ordered query that selects only the row at `offset`."""
        if self.first_row_clause:
            return f" LIMIT 1 OFFSET {offset}"
        return f" OFFSET {offset} ROWS FETCH NEXT 1 ROWS ONLY"

    def compile_select(self, table: TableName, columns: Sequence[str]) -> str:
        return f"SELECT {self.format_names(columns)} FROM {self.format_table(table)}"

    def compile_select_unmatched(
        self, target: str, stage: TableName, columns: Sequence[str], key: Sequence[str]
    ) -> str:
        """Select the rows of `stage` whose `key` is not in the table `target`, which is already formatted."""
        return (
            f"SELECT {self.format_names(columns, 's.')} FROM {self.format_table(stage)} s "
            f"LEFT JOIN {target} t ON {self.format_join_condition(key, key)} WHERE t.{self.quote_name(key[0])} IS NULL"
        )

    def compile_select_orphans(self, key: ForeignKey, child: TableName, parent: TableName) -> str:
        """Select the values of `key` in `child` that match no row of `parent`."""
        not_null = " AND ".join(f"c.{self.quote_name(name)} IS NOT NULL" for name in key.columns)
        join_condition = self.format_join_condition(key.parent_columns, key.columns, "pc")
        return (
            f"SELECT {self.format_names(key.columns, 'c.')} FROM {self.format_table(child)} c WHERE {not_null} "
            f"AND NOT EXISTS (SELECT 1 FROM {self.format_table(parent)} p WHERE {join_condition})"
        )

    # DDL

    def compile_create_table(
        self,
        table: TableName,
        columns: Mapping[str, tuple[TypeEngine[Any], bool]],
        primary_key: KeyColumns = (),
        referenced_keys: Sequence[KeyColumns] = (),
        foreign_keys: Sequence[ForeignKey] = (),
    ) -> str:
        """`columns` maps each name to its type and to whether it is nullable."""
        definitions = (
            sa.Column(name, type_, nullable=is_nullable, autoincrement=False)
            for name, (type_, is_nullable) in columns.items()
        )
        create = CreateTable(sa.Table(table.name, sa.MetaData(), *definitions, schema=table.schema))
        statement = self._unescape_percents(str(create.compile(dialect=self.dialect))).strip()
        constraints = self._format_keys(primary_key, referenced_keys)
        constraints += [self.format_foreign_key(key, table.schema) for key in foreign_keys]
        end = statement.rindex("\n)")
        return statement[:end] + "".join(f",\n\t{constraint}" for constraint in constraints) + statement[end:]

    def _format_keys(self, primary_key: KeyColumns, referenced_keys: Sequence[KeyColumns]) -> list[str]:
        constraints = []
        if primary_key:
            constraints.append(f"PRIMARY KEY ({self.format_names(primary_key)}){self.constraint_suffix}")
        if self.referenced_key_keyword:
            constraints += [f"{self.referenced_key_keyword} ({self.format_names(key)})" for key in referenced_keys]
        return constraints

    def format_foreign_key(self, key: ForeignKey, schema: str | None) -> str:
        parent = self.format_table(TableName(key.parent, schema))
        return (
            f"FOREIGN KEY ({self.format_names(key.columns)}) REFERENCES {parent} "
            f"({self.format_names(key.parent_columns)}){self.constraint_suffix}"
        )

    def compile_add_keys(
        self, table: TableName, primary_key: KeyColumns, referenced_keys: Sequence[KeyColumns]
    ) -> list[str]:
        constraints = self._format_keys(primary_key, referenced_keys)
        return [f"ALTER TABLE {self.format_table(table)} ADD {constraint}" for constraint in constraints]

    def compile_add_foreign_key(self, table: TableName, key: ForeignKey) -> str:
        return f"ALTER TABLE {self.format_table(table)} ADD {self.format_foreign_key(key, table.schema)}"

    def compile_add_column(self, table: TableName, name: str, type_: TypeEngine[Any]) -> str:
        definition = f"{self.quote_name(name)} {self.format_type(type_)}"
        return f"ALTER TABLE {self.format_table(table)} {self.add_column_keyword} {definition}"

    def compile_drop_column(self, table: TableName, name: str) -> str:
        return f"ALTER TABLE {self.format_table(table)} DROP COLUMN {self.quote_name(name)}"

    def compile_rename_table(self, table: TableName, new_table: TableName) -> str:
        return f"ALTER TABLE {self.format_table(table)} RENAME TO {self._format_new_name(new_table)}"

    def _format_new_name(self, table: TableName) -> str:
        return self.format_table(table)

    def compile_drop_table(self, table: TableName) -> str:
        return f"DROP TABLE {self.format_table(table)}"

    def compile_create_sample_table(self, table: TableName, name: str, type_: TypeEngine[Any]) -> str:
        """Create a table whose first column has this `name` and `type_`."""
        return self.compile_create_table(table, {name: (type_, True)})

    def compile_create_temporary_stage(self, stage: TableName, target: TableName, columns: Sequence[str]) -> str:
        """Create the empty temporary table `stage` with these `columns` of `target`."""
        query = f"SELECT {self.format_names(columns)} FROM {self.format_table(target)} WHERE 1 = 0"
        return f"{self.compile_create_temporary_table(stage, [])} AS {query}"

    def compile_create_temporary_table(self, table: TableName, column_definitions: Sequence[str]) -> str:
        statement = f"CREATE TEMPORARY TABLE {self.format_table(table)}"
        return f"{statement} ({', '.join(column_definitions)})" if column_definitions else statement

    # DML

    def compile_insert(self, table: TableName, columns: Sequence[str], rows: str) -> str:
        """`rows` is a VALUES clause or a query."""
        target = f"{self.format_table(table)} ({self.format_names(columns)})"
        return f"{self.insert_keyword} INTO {target}{self.insert_suffix} {rows}"

    def compile_update(self, target: str, stage: TableName, columns: Sequence[str], key: Sequence[str]) -> str:
        """Set `columns` in the rows of the formatted table `target` that match a row of `stage` by `key`."""
        return (
            f"UPDATE {target} AS t SET {self._format_assignments(columns)} "
            f"FROM {self.format_table(stage)} s WHERE {self.format_join_condition(key, key)}"
        )

    def compile_delete(self, target: str, stage: TableName, key: Sequence[str]) -> str:
        """Delete the rows of the formatted table `target` that match a row of `stage` by `key`."""
        return f"DELETE FROM {target} t USING {self.format_table(stage)} s WHERE {self.format_join_condition(key, key)}"

    def compile_merge(
        self,
        table: TableName,
        stage: TableName,
        columns: Sequence[str],
        key: Sequence[str],
        updated_columns: Sequence[str],
    ) -> str:
        statement = (
            f"MERGE INTO {self._format_merge_target(table)} t "
            f"USING {self.format_table(stage)} s ON ({self.format_join_condition(key, key)})"
        )
        if updated_columns:
            statement += f" WHEN MATCHED THEN UPDATE SET {self._format_assignments(updated_columns)}"
        return statement + self._format_merge_insert(columns)

    def compile_replace_rows(self, table: TableName, stage: TableName, columns: Sequence[str]) -> str:
        """Replace the rows of `table` with those of `stage` in one atomic statement."""
        return (
            f"MERGE INTO {self.format_table(table)} t USING {self.format_table(stage)} s ON FALSE"
            f"{self._format_merge_insert(columns)} WHEN NOT MATCHED BY SOURCE THEN DELETE"
        )

    def _format_merge_target(self, table: TableName) -> str:
        return self.format_table(table)

    def _format_merge_insert(self, columns: Sequence[str]) -> str:
        return (
            f" WHEN NOT MATCHED THEN INSERT ({self.format_names(columns)}){self.insert_suffix}"
            f" VALUES ({self.format_names(columns, 's.')})"
        )

    def _format_assignments(self, columns: Sequence[str], prefix: str = "") -> str:
        return ", ".join(f"{prefix}{self.quote_name(name)} = s.{self.quote_name(name)}" for name in columns)
