"""Clients that are independent of the runner's connectors, to set up stores and databases and to read results."""

import os
import sqlite3
from contextlib import closing
from itertools import count

import duckdb
import fsspec

_name_counter = count()


def create_unique_name():
    return f"t{os.getpid()}x{next(_name_counter)}"


class Database:
    def __init__(self, kind, url, connect):
        self.kind, self.url, self.connect = kind, url, connect

    @staticmethod
    def file(kind, path):
        """Return a client for the database file at `path`. `kind` is "sqlite" or "duckdb"."""

        def open_connection():
            return sqlite3.connect(path, isolation_level=None) if kind == "sqlite" else duckdb.connect(path)

        return Database(kind, f"{kind}:///{path}", open_connection)

    @staticmethod
    def postgres(port, template="template1"):
        """Create a database from `template` on the PostgreSQL server at `port`, and return its client."""
        import psycopg

        server, name = f"postgresql://admin@127.0.0.1:{port}", create_unique_name()
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return Database("postgres", f"{server}/{name}", lambda: psycopg.connect(f"{server}/{name}", autocommit=True))

    @staticmethod
    def mariadb(port):
        """Create an empty database on the MariaDB or MySQL server at `port`, and return its client."""
        import pymysql

        name, login = create_unique_name(), {"host": "127.0.0.1", "port": port, "user": "root", "autocommit": True}
        with pymysql.connect(**login) as connection:
            connection.cursor().execute(f"CREATE DATABASE {name}")
        sql_mode = "ANSI_QUOTES,NO_BACKSLASH_ESCAPES,STRICT_ALL_TABLES"
        return Database(
            "mariadb",
            f"mysql://root@127.0.0.1:{port}/{name}",
            lambda: pymysql.connect(**login, database=name, sql_mode=sql_mode),
        )

    def execute_sql(self, *statements):
        """Execute `statements` on a new connection, and return the rows of the last one."""
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else []

    def read_rows(self, table):
        return self.execute_sql(f'SELECT * FROM "{table}" ORDER BY 1')

    def list_tables(self):
        if self.kind == "sqlite":
            return sorted(name for (name,) in self.execute_sql("SELECT name FROM sqlite_master WHERE type = 'table'"))
        current_schema = "database()" if self.kind == "mariadb" else "current_schema()"
        query = (
            f"SELECT table_name FROM information_schema.tables WHERE table_schema = {current_schema} "
            "AND table_type = 'BASE TABLE'"
        )
        return sorted(name for (name,) in self.execute_sql(query))


class Bucket:
    def __init__(self, protocol, options, root=None):
        self.options = options
        local_options = {"auto_mkdir": True} if root else {}
        self.fs = fsspec.filesystem(protocol, **options, **local_options, use_listings_cache=False)
        self.root = root or create_unique_name()
        self.url = f"{protocol}://{self.root}"
        self.fs.mkdir(self.root)
        self.connections = {"store": {"options": options}}

    def put_object(self, key, content):
        self.fs.pipe_file(f"{self.root}/{key}", content.encode() if isinstance(content, str) else content)

    def get(self, key):
        return self.fs.cat_file(f"{self.root}/{key}")

    def list_names(self):
        return sorted(path.removeprefix(self.root + "/") for path in self.fs.find(self.root))

    def list_open_uploads(self):
        if not self.url.startswith("s3"):
            return []
        return self.fs.call_s3("list_multipart_uploads", Bucket=self.root).get("Uploads", [])
