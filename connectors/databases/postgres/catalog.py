"""Queries PostgreSQL's system catalogs."""

from collections.abc import Sequence
from functools import cached_property

from connectors.databases.model import ColumnInfo, TableName
from connectors.databases.postgres.connection import PostgresConnection
from connectors.databases.postgres.generic import GenericPostgresCatalog
from connectors.databases.postgres.types import TypeCatalog
from connectors.parameterized_text import BoundValue, ParameterizedText


class PostgresCatalog(GenericPostgresCatalog):
    connection: PostgresConnection

    @property
    def ignores_case(self) -> bool:
        return False

    @cached_property
    def types(self) -> TypeCatalog:
        return TypeCatalog(self.connection.execute)

    def format_oid(self, table: TableName) -> str:
        """Return an SQL expression for the OID of `table`."""
        return f"{self.connection.quote_literal(self.sql.format_table(table))}::regclass"

    def matches_condition(self, table: TableName, condition: str) -> bool:
        """Return whether the row of `table` in `pg_class c` satisfies the SQL `condition`."""
        query = f"SELECT 1 FROM pg_class c WHERE oid = {self.format_oid(table)} AND ({condition})"
        return bool(self.connection.execute(query))

    def _list_relations(self, schema: str | None, condition: str) -> list[str]:
        namespace = self.connection.quote_literal(schema) if schema else "current_schema()"
        return self.connection.query_column(
            "SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE nspname = {namespace} AND {condition}"
        )

    def get_database_identity(self) -> object:
        """It is independent of the address through which the server is reached."""
        return tuple(self.connection.execute("SELECT current_database(), pg_postmaster_start_time()")[0])

    def list_schemas(self) -> list[str]:
        return self.connection.query_column("SELECT nspname FROM pg_namespace")

    def list_tables(self, schema: str | None) -> list[str]:
        return self._list_relations(schema, "relkind IN ('r', 'p') AND NOT relispartition")

    def list_views(self, schema: str | None) -> list[str]:
        return self._list_relations(schema, "(relkind IN ('v', 'm', 'f') OR relispartition AND relkind IN ('r', 'p'))")

    def get_view_definition(self, view: TableName) -> str:
        return self.connection.query_value(f"SELECT pg_get_viewdef({self.format_oid(view)})") or ""

    def get_view_dependencies(self, view: TableName) -> list[TableName]:
        """The rows of a partition also belong to its ancestors."""
        ancestors = self.connection.execute(
            "SELECT relname, relnamespace::regnamespace::text FROM pg_class "
            f"WHERE oid IN (SELECT pg_partition_ancestors({self.format_oid(view)}))"
        )
        return super().get_view_dependencies(view) + [TableName(name, schema.strip('"')) for name, schema in ancestors]

    def reflect_columns(self, table: TableName) -> list[ColumnInfo]:
        return self.types.describe_table(self.format_oid(table))

    def find_inheritance_parents(self, tables: Sequence[TableName]) -> set[TableName]:
        oids = f"{self.connection.quote_literal(list(map(self.sql.format_table, tables)))}::regclass[]"
        positions = self.connection.query_column(
            f"SELECT position FROM unnest({oids}) WITH ORDINALITY t(oid, position) JOIN pg_class c ON c.oid = t.oid "
            f"WHERE relkind = 'r' AND c.oid IN (SELECT inhparent FROM pg_inherits WHERE inhrelid = ANY({oids}))"
        )
        return {tables[position - 1] for position in positions}

    def has_child_tables(self, table: TableName) -> bool:
        return self.matches_condition(table, "relkind = 'r' AND relhassubclass")

    def format_table_only(self, table: TableName) -> str:
        name = self.sql.format_table(table)
        return name if self.matches_condition(table, "relkind = 'p'") else f"ONLY {name}"

    def can_divert_rows(self, table: TableName) -> bool:
        triggers = "SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal"
        return self.matches_condition(table, f"relhasrules OR EXISTS ({triggers})")

    def has_update_triggers(self, table: TableName) -> bool:
        triggers = (
            "SELECT FROM pg_trigger WHERE tgtype & 16 <> 0 AND NOT tgisinternal AND tgenabled <> 'D' "
            "AND (tgrelid = c.oid OR tgrelid IN (SELECT relid FROM pg_partition_tree(c.oid)))"
        )
        rules = "SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '2' AND ev_enabled <> 'D'"
        return self.matches_condition(table, f"EXISTS ({triggers}) OR EXISTS ({rules})")

    def has_type(self, name: str) -> bool:
        query = ParameterizedText(("SELECT to_regtype(", BoundValue(name), ") IS NOT NULL"))
        return bool(self.connection.query_value(query))

    def measure_table(self, table: TableName) -> tuple[int, int]:
        """Return the size in bytes of `table`, and that of its largest partition. Both are 0 for a view."""
        oid = self.format_oid(table)
        ((total_bytes, max_bytes),) = self.connection.execute(
            "SELECT coalesce(sum(pg_relation_size(relid)), 0), coalesce(max(pg_relation_size(relid)), 0) "
            f"FROM (SELECT relid FROM pg_partition_tree({oid}) UNION SELECT {oid}) t"
        )
        return int(total_bytes), int(max_bytes)
