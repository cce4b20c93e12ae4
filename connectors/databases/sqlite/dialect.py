"""The components for SQLite."""

from connectors.databases.dialect import Dialect
from connectors.databases.sqlite.catalog import SqliteCatalog
from connectors.databases.sqlite.compiler import SqliteCompiler
from connectors.databases.sqlite.connection import SqliteConnection
from connectors.databases.sqlite.editor import SqliteEditor
from connectors.databases.sqlite.loader import SqliteLoader
from connectors.databases.sqlite.reader import SqliteReader

DIALECT = Dialect(
    compiler=SqliteCompiler,
    connection=SqliteConnection,
    catalog=SqliteCatalog,
    reader=SqliteReader,
    loader=SqliteLoader,
    editor=SqliteEditor,
)
