"""A dialect is a choice of six components. The defaults work through SQLAlchemy on any database."""

from importlib import import_module

from msgspec import Struct

from connectors.databases.catalog import Catalog, SqlAlchemyCatalog
from connectors.databases.connection import Connection, SqlAlchemyConnection
from connectors.databases.loader import Loader, SqlAlchemyLoader
from connectors.databases.reader import Reader, SqlAlchemyReader
from connectors.databases.schema_editor import SchemaEditor
from connectors.databases.sql_compiler import SqlCompiler
from connectors.databases.url import DatabaseUrl
from connectors.errors import import_extra


class Dialect(Struct, frozen=True, kw_only=True):
    """Each component may use only those that are listed before it."""

    compiler: type[SqlCompiler] = SqlCompiler
    connection: type[Connection] = SqlAlchemyConnection
    catalog: type[Catalog] = SqlAlchemyCatalog
    reader: type[Reader] = SqlAlchemyReader
    loader: type[Loader] = SqlAlchemyLoader
    editor: type[SchemaEditor] | None = None
    """None if the dialect cannot alter columns."""


def load_dialect(url: DatabaseUrl) -> Dialect:
    """Import the dialect that the registry names for `url`. Raises `RunnerError` if its extra is not installed."""
    entry = url.dialect_entry
    for module in entry.required_modules:
        import_extra(module, entry.extra, f"connecting to {url.label}")
    if entry.module is None:
        return Dialect()
    dialect: Dialect = import_module(f"{__package__}.{entry.module}").DIALECT
    return dialect
