"""Changes columns by recreating their tables, for databases whose ALTER TABLE is limited but transactional."""

from abc import abstractmethod
from collections.abc import Sequence

from connectors.databases.model import TableName, create_stage_name
from connectors.databases.schema_editor import ColumnChange, SchemaEditor
from connectors.databases.table_definition import TableDefinition, uses_column
from connectors.grouping import group_by


class RebuildingEditor(SchemaEditor):
    @abstractmethod
    def _list_definition_statements(self, table: TableName) -> list[str]:
        """Return the CREATE TABLE of `table`, and the statements that restore what DROP TABLE removes with it."""

    @abstractmethod
    def _compile_alter_table(self, change: ColumnChange) -> list[str] | None:
        """Return the statements that make `change` in place, or None if the table must be recreated."""

    def _add_dependent_tables(self, tables: list[TableName]) -> list[TableName]:
        """Return `tables` and those that must be recreated with them, parents first."""
        return tables

    def _format_copied_value(self, change: ColumnChange) -> str:
        return self.sql.quote_name(change.column.name)

    def compile_changes(self, changes: Sequence[ColumnChange]) -> list[str]:
        sql, table_changes = self.sql, group_by(changes, lambda change: change.table)
        alterations = [(change.table, self._compile_alter_table(change)) for change in changes]
        tables = self._add_dependent_tables(list(dict.fromkeys(table for table, steps in alterations if not steps)))
        statements = [step for table, steps in alterations if steps and table not in tables for step in steps]
        copies = {table: create_stage_name() for table in tables}
        for table, copy in reversed(copies.items()):
            create = f"CREATE {'TEMPORARY ' * self.loader.uses_temporary_stages}TABLE {sql.format_table(copy)}"
            statements += [f"{create} AS SELECT * FROM {sql.format_table(table)}", sql.compile_drop_table(table)]
        for table, copy in copies.items():
            statements += self._compile_restore(table, copy, table_changes.get(table, ()))
        return statements

    def _compile_restore(self, table: TableName, copy: TableName, changes: Sequence[ColumnChange]) -> list[str]:
        """Return the statements that create `table` with `changes`, and move the rows of `copy` into it."""
        sql, (create_statement, *other_statements) = self.sql, self._list_definition_statements(table)
        definition, columns = TableDefinition(create_statement), self.catalog.reflect_columns(table)
        values = {info.name: sql.quote_name(info.name) for info in columns if not info.is_generated}
        for change in changes:
            name = change.column.name
            if change.new_type:
                sql_type = change.new_type.sql_type if change.changes_type else None
                definition.alter_column(name, sql_type, drops_not_null=change.drops_not_null)
                values[name] = self._format_copied_value(change)
            else:
                definition.drop_column(name)
                other_statements = [text for text in other_statements if not self._depends_on(text, table, name)]
                del values[name]
        rows = f"SELECT {', '.join(values.values())} FROM {sql.format_table(copy)}"
        insert_statement = sql.compile_insert(table, list(values), rows)
        return [str(definition), insert_statement, sql.compile_drop_table(copy), *other_statements]

    def _depends_on(self, statement: str, table: TableName, name: str) -> bool:
        """Return whether `statement` creates an index or a comment on the column `name`."""
        if statement.upper().startswith(("CREATE INDEX", "CREATE UNIQUE INDEX")):
            return uses_column(statement, name)
        return statement.startswith(f"COMMENT ON COLUMN {self.sql.format_table(table)}.{self.sql.quote_name(name)} ")
