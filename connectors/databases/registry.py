"""Maps a URL scheme to the module of its dialect, without importing that module."""

from msgspec import Struct


class DialectEntry(Struct, frozen=True):
    """What is known about a dialect before it is imported."""

    module: str | None = None
    """The module in this package that defines `DIALECT`. With None, the default components are used."""
    scheme: str | None = None
    """Replaces the URL's scheme, if the dialect is written for one driver."""
    is_file: bool = False
    extra: str = ""
    """The pip extra that installs `required_modules`."""
    required_modules: tuple[str, ...] = ()
    driver_packages: str = "its SQLAlchemy dialect and driver"
    """What an error tells the user to install if SQLAlchemy cannot load the driver."""
    prefers_streamed_loads: bool = False


_POSTGRES = DialectEntry(
    "postgres.dialect",
    scheme="postgresql+psycopg",
    extra="postgres",
    required_modules=("psycopg", "adbc_driver_postgresql", "pgpq"),
    prefers_streamed_loads=True,
)
_MYSQL = DialectEntry(
    "mysql.dialect", scheme="mysql+mysqlconnector", extra="mysql", required_modules=("mysql.connector",)
)

DIALECTS = {
    **dict.fromkeys(("postgres", "postgresql", "postgresql+psycopg", "postgresql+psycopg2"), _POSTGRES),
    "postgresql+*": DialectEntry("postgres.generic"),
    **dict.fromkeys(("mysql", "mysql+mysqlconnector", "mysql+pymysql", "mysql+mysqldb"), _MYSQL),
    **dict.fromkeys(("mariadb", "mariadb+mysqlconnector", "mariadb+pymysql", "mariadb+mysqldb"), _MYSQL),
    "mysql+*": DialectEntry("mysql.generic"),
    **dict.fromkeys(("sqlite", "sqlite+pysqlite"), DialectEntry("sqlite.dialect", scheme="sqlite", is_file=True)),
    "duckdb": DialectEntry("duckdb.dialect", scheme="duckdb", is_file=True),
    "mssql+*": DialectEntry("mssql.dialect", driver_packages="pymssql or pyodbc"),
    "oracle+*": DialectEntry("oracle.dialect", driver_packages="oracledb"),
    "snowflake+*": DialectEntry("snowflake.dialect", driver_packages="snowflake-sqlalchemy"),
    "bigquery+*": DialectEntry("bigquery.dialect", driver_packages="sqlalchemy-bigquery"),
    "databricks+*": DialectEntry("databricks.dialect", driver_packages="databricks-sqlalchemy"),
}
"""A key that ends in `+*` matches its backend with any driver or none, unless another key matches exactly."""


def find_dialect_entry(scheme: str) -> DialectEntry:
    scheme = scheme.lower()
    backend = scheme.partition("+")[0]
    return DIALECTS.get(scheme) or DIALECTS.get(f"{backend}+*") or DialectEntry()
