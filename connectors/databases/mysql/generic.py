"""The components for MySQL through a SQLAlchemy driver that mysql-connector-python does not replace."""

from connectors.databases.catalog import SqlAlchemyCatalog
from connectors.databases.dialect import Dialect
from connectors.databases.loader import SqlAlchemyLoader
from connectors.databases.mysql.compiler import MySqlCompiler


class GenericMySqlCatalog(SqlAlchemyCatalog):
    system_schemas = "information_schema|mysql|performance_schema|sys"


class GenericMySqlLoader(SqlAlchemyLoader):
    defers_new_columns = True


DIALECT = Dialect(compiler=MySqlCompiler, catalog=GenericMySqlCatalog, loader=GenericMySqlLoader)
