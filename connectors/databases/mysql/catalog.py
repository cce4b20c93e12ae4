"""Queries the information schema of MySQL and MariaDB."""

from collections import defaultdict
from typing import Any

from connectors.constraints import ForeignKey
from connectors.databases.foreign_keys import QualifiedForeignKey
from connectors.databases.model import ColumnInfo, TableName
from connectors.databases.mysql.connection import MySqlConnection
from connectors.databases.mysql.generic import GenericMySqlCatalog
from connectors.databases.mysql.types import CATALOG_COLUMNS, describe_column
from connectors.parameterized_text import BoundValue, ParameterizedText


class MySqlCatalog(GenericMySqlCatalog):
    connection: MySqlConnection

    @property
    def ignores_case(self) -> bool:
        return bool(self.connection.has_lower_case_table_names)

    def query_information_schema(
        self, select_list: str, view: str, table: TableName, *, suffix: str = "", schema_column: str = "table_schema"
    ) -> list[Any]:
        """Return `select_list` from the rows of `view` that describe `table`."""
        schema = BoundValue(table.schema or self.sql.dialect.default_schema_name)
        prefix = f"SELECT {select_list} FROM information_schema.{view} WHERE {schema_column} = "
        query = ParameterizedText((prefix, schema, " AND table_name = ", BoundValue(table.name), suffix))
        return self.connection.execute(query)

    def has_update_triggers(self, table: TableName) -> bool:
        schema = BoundValue(table.schema or self.sql.dialect.default_schema_name)
        prefix = "SELECT 1 FROM information_schema.triggers WHERE event_manipulation = 'UPDATE'"
        condition = (" AND event_object_schema = ", schema, " AND event_object_table = ", BoundValue(table.name))
        return bool(self.connection.execute(ParameterizedText((prefix, *condition))))

    def reflect_columns(self, table: TableName) -> list[ColumnInfo]:
        check_clauses = set()
        if self.connection.is_mariadb:  # Its JSON type is text with a check constraint.
            checks = self.query_information_schema(
                "check_clause", "check_constraints", table, schema_column="constraint_schema"
            )
            check_clauses = {clause for (clause,) in checks}
        rows = self.query_information_schema(CATALOG_COLUMNS, "columns", table, suffix=" ORDER BY ordinal_position")
        return [describe_column(row, f"json_valid({self.sql.quote_name(row[0])})" in check_clauses) for row in rows]

    def list_foreign_keys(self) -> list[QualifiedForeignKey]:
        """Return the foreign keys of all schemas."""
        column_pairs = defaultdict(list)
        for name, schema, table, parent_schema, parent, column, parent_column in self.connection.execute(
            "SELECT constraint_name, table_schema, table_name, referenced_table_schema, referenced_table_name, "
            "column_name, referenced_column_name FROM information_schema.key_column_usage "
            "WHERE referenced_table_name IS NOT NULL ORDER BY ordinal_position"
        ):
            constraint = (name, TableName(table, schema), TableName(parent, parent_schema))
            column_pairs[constraint].append((column, parent_column))
        keys = []
        for (_, child, parent), pairs in column_pairs.items():
            columns, parent_columns = zip(*pairs, strict=True)
            keys.append(
                QualifiedForeignKey(ForeignKey(child.name, columns, parent.name, parent_columns), child, parent)
            )
        return keys
