"""A connection to a SQLite file."""

import sqlite3
from urllib.parse import quote

import sqlalchemy as sa

from connectors.databases.connection import SqlAlchemyConnection
from connectors.databases.file_database import DatabaseFile
from connectors.timeouts import get_lock_timeout


class SqliteConnection(SqlAlchemyConnection):
    needs_watchdog = False
    file: DatabaseFile

    def _create_engine(self) -> sa.Engine:
        self.file = DatabaseFile(self.url.file_path or "", is_writable=self.is_writable)
        uri = f"file:{quote(self.file.path)}?mode={'rwc' if self.is_writable else 'ro'}"
        return sa.create_engine(
            "sqlite://",
            creator=lambda: sqlite3.connect(
                uri, timeout=get_lock_timeout(), isolation_level=None, uri=True, check_same_thread=False
            ),
            poolclass=sa.NullPool,
        )

    def _begin_transaction(self) -> None:
        self.execute("PRAGMA foreign_keys = OFF")  # Disabled keys do not cascade. The loader validates them instead.
        self.execute("PRAGMA cache_size = -65536")
        if not self.is_writable:
            self.driver.set_authorizer(
                lambda action, *_: sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK
            )
        self.execute("BEGIN IMMEDIATE" if self.is_writable else "BEGIN")
        self.execute("SELECT count(*) FROM sqlite_master")  # The first read starts the snapshot.

    def commit(self) -> None:
        self.file.mark_committed()
        super().commit()

    def close(self) -> None:
        super().close()
        if hasattr(self, "file"):
            self.file.remove_uncommitted_paths()
