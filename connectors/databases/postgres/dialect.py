"""The components for PostgreSQL through psycopg and ADBC."""

from connectors.databases.dialect import Dialect
from connectors.databases.postgres.catalog import PostgresCatalog
from connectors.databases.postgres.compiler import PostgresCompiler
from connectors.databases.postgres.connection import PostgresConnection
from connectors.databases.postgres.editor import PostgresEditor
from connectors.databases.postgres.loader import PostgresLoader
from connectors.databases.postgres.reader import PostgresReader

DIALECT = Dialect(
    compiler=PostgresCompiler,
    connection=PostgresConnection,
    catalog=PostgresCatalog,
    reader=PostgresReader,
    loader=PostgresLoader,
    editor=PostgresEditor,
)
