"""Opens the kind of transaction that a database supports."""

from connectors.databases.commit_marks import CommitMark
from connectors.databases.deferred_columns import DeferredColumnsTransaction
from connectors.databases.session import Session
from connectors.databases.staged_transaction import StagedTransaction
from connectors.databases.transaction import Transaction
from connectors.databases.url import DatabaseUrl


def open_transaction(url: DatabaseUrl, mark: CommitMark) -> Transaction:
    """Connect to `url` for writing. An append in the transaction records `mark`."""
    session = Session(url, is_writable=True)
    try:
        with session.connection.translate_errors("write to"):
            if not session.loader.has_transactions():
                return StagedTransaction(session, mark)
            if session.loader.defers_new_columns:
                return DeferredColumnsTransaction(session, mark)
            return Transaction(session, mark)
    except BaseException:
        session.close()
        raise
