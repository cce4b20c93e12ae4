"""The components for PostgreSQL through any SQLAlchemy driver other than psycopg, which need not be installed."""

from collections.abc import Sequence

from connectors.constraints import ForeignKey
from connectors.databases.catalog import SqlAlchemyCatalog
from connectors.databases.connection import SqlAlchemyConnection, add_lock_timeout_hint
from connectors.databases.dialect import Dialect
from connectors.databases.loader import MergeRequest, SqlAlchemyLoader
from connectors.databases.postgres.compiler import PostgresCompiler, compile_set_lock_timeout
from connectors.databases.reader import SqlAlchemyReader
from connectors.parameterized_text import BoundValue, ParameterizedText
from connectors.timeouts import get_lock_timeout


class GenericPostgresConnection(SqlAlchemyConnection):
    def describe_error(self, error: BaseException) -> str:
        fields = error.args[0] if error.args else None
        if isinstance(fields, dict) and "M" in fields:  # pg8000 passes the fields of the protocol's error message.
            return add_lock_timeout_hint(str(fields["M"]))
        return super().describe_error(error)


class GenericPostgresCatalog(SqlAlchemyCatalog):
    single_precision_types = ("REAL",)
    system_schemas = "information_schema|pg_.*"

    def _list_foreign_keys(self, schema: str | None, table_names: Sequence[str]) -> list[tuple[str | None, ForeignKey]]:
        """SQLAlchemy omits the schema of a parent that is on the search path, even if the child is in another one."""
        column_names = (
            "ARRAY(SELECT attname::text FROM unnest({}) WITH ORDINALITY u(number, position) "
            "JOIN pg_attribute ON attrelid = {} AND attnum = number ORDER BY position)"
        )
        query = (
            f"SELECT pn.nspname, c.relname, {column_names.format('conkey', 'conrelid')}, "
            f"p.relname, {column_names.format('confkey', 'confrelid')} FROM pg_constraint "
            "JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace cn ON cn.oid = c.relnamespace "
            "JOIN pg_class p ON p.oid = confrelid JOIN pg_namespace pn ON pn.oid = p.relnamespace "
            "WHERE contype = 'f' AND cn.nspname = "
        )
        namespace = BoundValue(schema) if schema else "current_schema()"
        rows = self.connection.execute(ParameterizedText((query, namespace, " ORDER BY c.relname, conname")))
        return [
            (parent_schema, ForeignKey(table, tuple(columns), parent, tuple(parent_columns)))
            for parent_schema, table, columns, parent, parent_columns in rows
            if table in table_names
        ]


class GenericPostgresReader(SqlAlchemyReader):
    def configure_reads(self, *, row_security: bool, max_connections: int | None, worker_count: int) -> None:
        if not row_security:
            self.connection.execute("SET LOCAL row_security = off")
        self.connection.execute(compile_set_lock_timeout(get_lock_timeout()))


class GenericPostgresLoader(SqlAlchemyLoader):
    ddl_autocommits = False

    def normalize_name(self, name: str) -> bytes:
        return name.encode()

    def merge_rows(self, merge: MergeRequest) -> None:
        """Without the lock, two concurrent merges could both insert a key."""
        self.connection.execute(f"LOCK TABLE {self.sql.format_table(merge.table)} IN SHARE ROW EXCLUSIVE MODE")
        super().merge_rows(merge)


DIALECT = Dialect(
    compiler=PostgresCompiler,
    connection=GenericPostgresConnection,
    catalog=GenericPostgresCatalog,
    reader=GenericPostgresReader,
    loader=GenericPostgresLoader,
)
