"""The components for DuckDB."""

from connectors.databases.dialect import Dialect
from connectors.databases.duckdb.catalog import DuckDbCatalog
from connectors.databases.duckdb.compiler import DuckDbCompiler
from connectors.databases.duckdb.connection import DuckDbConnection
from connectors.databases.duckdb.editor import DuckDbEditor
from connectors.databases.duckdb.loader import DuckDbLoader
from connectors.databases.duckdb.reader import DuckDbReader

DIALECT = Dialect(
    compiler=DuckDbCompiler,
    connection=DuckDbConnection,
    catalog=DuckDbCatalog,
    reader=DuckDbReader,
    loader=DuckDbLoader,
    editor=DuckDbEditor,
)
