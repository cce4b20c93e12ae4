"""Queries DuckDB's metadata functions."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from connectors.constraints import ForeignKey, Relationships
from connectors.databases.catalog import Catalog
from connectors.databases.model import ColumnInfo, TableName
from connectors.parameterized_text import BoundValue, ParameterizedText, TextParts
from connectors.types.column import SourceColumnType
from connectors.types.text_format import INTEGER_PATTERN
from connectors.types.type_names import from_duckdb


class DuckDbCatalog(Catalog):
    def query_metadata(self, select_list: str, function: str, table: TableName) -> list[Any]:
        """Return `select_list` from the rows of the metadata `function` that describe `table`."""
        return self._query_schema(select_list, function, table.schema, (" AND table_name = ", BoundValue(table.name)))

    def _query_schema(self, select_list: str, function: str, schema: str | None, suffix: TextParts = ()) -> list[Any]:
        prefix = f"SELECT {select_list} FROM {function}() WHERE database_name = current_database() AND schema_name = "
        return self.connection.execute(ParameterizedText((prefix, BoundValue(schema or "main"), *suffix)))

    def list_schemas(self) -> list[str]:
        query = "SELECT schema_name FROM duckdb_schemas() WHERE database_name = current_database()"
        return self.connection.query_column(query)

    def list_tables(self, schema: str | None) -> list[str]:
        return [name for (name,) in self._query_schema("table_name", "duckdb_tables", schema)]

    def list_views(self, schema: str | None) -> list[str]:
        return [name for (name,) in self._query_schema("view_name", "duckdb_views", schema)]

    def get_view_definition(self, view: TableName) -> str:
        rows = self._query_schema("view_name, sql", "duckdb_views", view.schema)
        return " ".join(definition for name, definition in rows if name == view.name)

    def reflect_keys(self, schema: str | None, table_names: Sequence[str]) -> Relationships:
        select_list = "constraint_type, table_name, constraint_column_names, referenced_table, referenced_column_names"
        rows = self._query_schema(select_list, "duckdb_constraints", schema)
        primary_keys = {table: tuple(columns) for kind, table, columns, *_ in rows if kind == "PRIMARY KEY"}
        foreign_keys = dict.fromkeys(
            ForeignKey(table, tuple(columns), parent, tuple(parent_columns))
            for kind, table, columns, parent, parent_columns in rows
            if kind == "FOREIGN KEY"
        )
        return Relationships(primary_keys, tuple(foreign_keys)).rename_tables({name: name for name in table_names})

    def reflect_columns(self, table: TableName) -> list[ColumnInfo]:
        columns = []
        select_list = "column_name, data_type, is_nullable, is_generated"
        for name, sql_type, is_nullable, is_generated in self.query_metadata(select_list, "duckdb_columns", table):
            try:
                type_ = from_duckdb(self.connection.driver.sqltype(sql_type))
            except KeyError:
                type_ = pa.string()
            pattern = INTEGER_PATTERN if sql_type in ("UHUGEINT", "BIGNUM") else None  # The cast from text rounds.
            source_type = SourceColumnType("duckdb", sql_type, is_nullable)
            columns.append(ColumnInfo(name, type_, source_type, is_generated=bool(is_generated), value_pattern=pattern))
        return columns

    def list_definition_statements(self, table: TableName) -> list[str]:
        """Return the statements that recreate `table` with its indexes and comments."""
        statements = [
            statement
            for function in ("duckdb_tables", "duckdb_indexes")
            for (statement,) in self.query_metadata("sql", function, table)
        ]
        table_name = self.sql.format_table(table)
        comments = [(f"TABLE {table_name}", text) for (text,) in self.query_metadata("comment", "duckdb_tables", table)]
        for name, text in self.query_metadata("column_name, comment", "duckdb_columns", table):
            comments.append((f"COLUMN {table_name}.{self.sql.quote_name(name)}", text))
        for subject, text in comments:
            if text:
                escaped_text = text.replace("'", "''")
                statements.append(f"COMMENT ON {subject} IS '{escaped_text}'")
        return statements
