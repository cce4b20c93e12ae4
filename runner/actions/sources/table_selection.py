"""Selects the tables of a database source by schema and by name, and names their members."""

import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from msgspec import Struct

from connectors.batch.batch import match_name
from connectors.databases.model import INTERNAL_PREFIX, TableName
from connectors.errors import ConfigPath, suggest_name
from runner.actions.base import create_config_error
from runner.dataset.naming import qualify_table_name
from runner.dataset.patterns import match_names

if TYPE_CHECKING:
    from connectors.databases.catalog import Catalog

type TableAliases = dict[TableName, tuple[str, ...]]
"""The names by which a setting may refer to each table. The first is the name of its member and of its state."""


class TableSelection(Struct, frozen=True):
    schema: str | Sequence[str] | None
    tables: Sequence[str] | None
    exclude: Sequence[str] | None

    def select_tables(self, catalog: Catalog) -> TableAliases:
        """Return the selected tables, and then the selected views. Raises if a pattern matches nothing."""
        schemas, is_qualified = self._select_schemas(catalog)

        def list_aliases(list_names: Callable[[str | None], list[str]]) -> TableAliases:
            tables = [TableName(name, schema) for schema in schemas for name in sorted(list_names(schema))]
            return {
                table: (qualify_table_name(table.schema, table.name), str(table))
                if table.schema and is_qualified
                else (table.name,)
                for table in tables
            }

        selected = base_tables = {
            table: names
            for table, names in list_aliases(catalog.list_tables).items()
            if not table.name.lower().startswith(INTERNAL_PREFIX)
        }
        if self.tables:
            literal_names = {name.casefold() for name in self.tables}
            selected = {
                table: names
                for table, names in match_tables(
                    self.tables, base_tables | list_aliases(catalog.list_views), ("tables",)
                ).items()
                if table in base_tables or literal_names.intersection(map(str.casefold, names))
            }
        excluded = match_tables(self.exclude or (), base_tables | selected, ("exclude",))
        if not (selected := {table: names for table, names in selected.items() if table not in excluded}):
            raise create_config_error(
                f"there are no tables to read in {catalog.connection.url.label}. "
                'Check the URL and "schema"; a view must be listed by name.'
            )
        _validate_member_names(selected)
        return selected

    def _select_schemas(self, catalog: Catalog) -> tuple[Sequence[str | None], bool]:
        """Return the schemas, and whether member names include them, which is so for a list or a glob."""
        if self.schema is None:
            return [None], False
        existing_schemas = catalog.list_schemas()
        if isinstance(self.schema, str) and (schema := match_name(self.schema, existing_schemas)):
            return [schema], False
        user_schemas = [schema for schema in existing_schemas if not re.fullmatch(catalog.system_schemas, schema)]
        schemas: set[str] = set()
        for pattern in [self.schema] if isinstance(self.schema, str) else self.schema:
            schema = match_name(pattern, existing_schemas)
            if not (matches := [schema] if schema else [name for name in user_schemas if fnmatchcase(name, pattern)]):
                raise create_config_error(
                    f'there is no schema "{pattern}" in {catalog.connection.url.label}.'
                    f"{suggest_name(pattern, user_schemas)}",
                    "schema",
                )
            schemas.update(matches)
        return sorted(schemas), True


def match_tables(patterns: Sequence[str], aliases: TableAliases, config_path: ConfigPath) -> TableAliases:
    """Return the entries of `aliases` that match a name or glob in `patterns`. Raises if one matches nothing."""
    all_names = [name for names in aliases.values() for name in names]
    matched_names = match_names(patterns, all_names, "table", config_path)
    return {table: names for table, names in aliases.items() if matched_names.intersection(names)}


def _validate_member_names(aliases: Mapping[TableName, Sequence[str]]) -> None:
    tables_by_member: dict[str, TableName] = {}
    for table, (name, *_) in aliases.items():
        if (other := tables_by_member.setdefault(name, table)) != table:
            raise create_config_error(
                f'"{other}" and "{table}" would both be the member "{name}". Exclude one of them.',
                "schema",
            )
