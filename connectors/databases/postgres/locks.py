"""The locks of a PostgreSQL session: those that keep a snapshot readable, and those that a load needs."""

import logging
import time
from collections.abc import Sequence

import psycopg
import sqlalchemy as sa

from connectors.databases.connection import SqlAlchemyConnection
from connectors.databases.postgres.compiler import compile_set_lock_timeout
from connectors.errors import RunnerError
from connectors.timeouts import describe_lock_timeout, get_lock_timeout

_ATTEMPT_SECONDS = 0.5
_FIRST_USER_OID = 16384
_LOCKS = "pg_locks l JOIN pg_database d ON d.oid = l.database AND d.datname = current_database()"


def is_snapshot_readable(connection: SqlAlchemyConnection) -> bool:
    """Return False if a locked table was truncated or created after the snapshot, and so would appear empty.

    `pg_class` is read in the snapshot, and `pg_relation_filenode` is not.
    """
    return not connection.execute(
        f"SELECT 1 FROM {_LOCKS} LEFT JOIN pg_class c ON c.oid = l.relation "
        f"WHERE l.pid = pg_backend_pid() AND l.relation >= {_FIRST_USER_OID} "
        "AND (c.oid IS NULL OR c.relfilenode <> pg_relation_filenode(l.relation))"
    )


def _set_lock_timeout(connection: SqlAlchemyConnection, seconds: float) -> None:
    connection.execute(compile_set_lock_timeout(seconds))


def execute_with_lock_retries(
    connection: SqlAlchemyConnection, statement: str, lock_condition: str, subject: str
) -> None:
    """Execute `statement` in short attempts, since new readers queue behind a waiting lock request.

    `lock_condition` selects the rows of `pg_locks l` that may block it, and `subject` names what is locked.
    """
    deadline, logged_holders = time.monotonic() + get_lock_timeout(), None
    _set_lock_timeout(connection, _ATTEMPT_SECONDS)
    while not _try_statement(connection, statement):
        holders = _describe_lock_holders(connection, lock_condition)
        if time.monotonic() > deadline:
            raise RunnerError(describe_lock_timeout(subject, holders))
        if holders != logged_holders:
            logging.getLogger("runner").warning("waiting for a lock on %s, held by %s.", subject, holders)
            logged_holders = holders
        time.sleep(_ATTEMPT_SECONDS)
    _set_lock_timeout(connection, get_lock_timeout())


def _try_statement(connection: SqlAlchemyConnection, statement: str) -> bool:
    try:
        with connection.sqlalchemy.begin_nested():
            connection.execute(statement)
    except sa.exc.OperationalError as error:
        if not isinstance(error.orig, psycopg.errors.LockNotAvailable):
            raise
        return False
    return True


def _describe_lock_holders(connection: SqlAlchemyConnection, lock_condition: str) -> str:
    connection.execute("SELECT pg_stat_clear_snapshot()")
    holders: Sequence[tuple[int, str, str]] = connection.execute(
        f"SELECT DISTINCT pid, a.usename, a.application_name FROM {_LOCKS} JOIN pg_stat_activity a USING (pid) "
        f"WHERE l.granted AND pid <> pg_backend_pid() AND {lock_condition} ORDER BY pid LIMIT 5"
    )
    sessions = (f'session {pid} (user "{user}", application "{application}")' for pid, user, application in holders)
    return ", ".join(sessions) or "another session"
