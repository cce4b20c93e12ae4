"""Parses a database URL."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from connectors.databases.registry import DialectEntry, find_dialect_entry
from connectors.errors import RunnerError
from connectors.redaction import register_secrets

_LOCATION_OPTIONS = ("host", "port", "dbname", "service", "unix_socket", "service_name", "catalog", "schema")
# A password may contain an unescaped "@", "/" or "?". It ends at the first "@" before a complete host, path and query.
_URL_PATTERN = re.compile(
    r"([\w+]+)://(?:([^:/?]*)(?::(.*?))?@(?=[^@?]*(?:\?[^@]*)?$|[^@?/]*/[^@?]*\?\w+=))?(.*)", re.S
)


@dataclass(frozen=True)
class DatabaseUrl:
    dialect_entry: DialectEntry
    url: str = field(repr=False)
    label: str
    """Identifies the database without credentials. It is part of persisted state keys."""
    file_path: str | None = None

    @staticmethod
    def parse_url(url: str, base_directory: str) -> DatabaseUrl:
        """Parse `url` and register its secrets. A relative file path is resolved against `base_directory`."""
        register_secrets(url)
        match = _URL_PATTERN.fullmatch(url.strip())
        if match is None:
            raise RunnerError(
                "the connection is not a database URL, such as postgresql://user@host/db or sqlite:///file.db."
            )
        scheme, user, password, location = match.groups()
        register_secrets(password, "password")
        entry = find_dialect_entry(scheme)
        scheme = entry.scheme or scheme
        if entry.is_file:
            path = url.strip().partition("://")[2].partition("?")[0]
            if not path.startswith("/") or path in ("/", "/:memory:"):
                raise RunnerError(
                    f"the URL must name a file: {scheme}:///relative.db or {scheme}:////absolute/path.db."
                )
            file_path = os.path.realpath(os.path.join(base_directory, os.path.expanduser(path[1:])))
            return DatabaseUrl(entry, f"{scheme}://", f"{scheme}:///{file_path}", file_path)
        credentials = ""
        if user is not None:
            credentials = ":".join(quote(unquote(part), safe="") for part in (user, password) if part is not None) + "@"
        return DatabaseUrl(entry, f"{scheme}://{credentials}{location}", _format_label(scheme, location))

    @property
    def prefers_streamed_loads(self) -> bool:
        """Whether loading is faster if a replayable source is read at the same time, instead of being spilled."""
        return self.dialect_entry.prefers_streamed_loads


def _format_label(scheme: str, location: str) -> str:
    """Format a URL without its driver, its default port, and the options that do not select a database."""
    address, _, query = location.partition("?")
    address = re.sub(r"^localhost\b", "127.0.0.1", re.sub(r":(5432|3306)(?=/|$)", "", address))
    label = f"{scheme.partition('+')[0]}://{address}"
    options = [option for option in query.split("&") if option.partition("=")[0] in _LOCATION_OPTIONS]
    return f"{label}?{'&'.join(options)}" if options else label
