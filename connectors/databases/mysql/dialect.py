"""The components for MySQL and MariaDB through mysql-connector-python."""

from connectors.databases.dialect import Dialect
from connectors.databases.mysql.catalog import MySqlCatalog
from connectors.databases.mysql.compiler import MySqlCompiler
from connectors.databases.mysql.connection import MySqlConnection
from connectors.databases.mysql.editor import MySqlEditor
from connectors.databases.mysql.loader import MySqlLoader
from connectors.databases.mysql.reader import MySqlReader

DIALECT = Dialect(
    compiler=MySqlCompiler,
    connection=MySqlConnection,
    catalog=MySqlCatalog,
    reader=MySqlReader,
    loader=MySqlLoader,
    editor=MySqlEditor,
)
