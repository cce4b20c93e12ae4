"""The components of a dialect, bound to one open connection."""

from connectors.databases.dialect import load_dialect
from connectors.databases.url import DatabaseUrl


class Session:
    """A read-only session sees one snapshot. A writable session is one transaction."""

    def __init__(self, url: DatabaseUrl, *, is_writable: bool = False) -> None:
        """Connect to `url`, or raise `RunnerError`."""
        dialect = load_dialect(url)
        self.connection = dialect.connection(url, dialect.compiler, is_writable=is_writable)
        self.sql = self.connection.sql
        self.catalog = dialect.catalog(self.connection)
        self.reader = dialect.reader(self.catalog)
        self.loader = dialect.loader(self.catalog)
        self.editor = dialect.editor(self.loader) if dialect.editor else None

    def close(self) -> None:
        """Discard uncommitted changes and disconnect. It may be called more than once."""
        self.connection.close()
