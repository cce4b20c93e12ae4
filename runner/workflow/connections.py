"""Resolves the `connection` key of an action to a URL and storage options."""

import json
import os
import re
from typing import Any

from connectors.errors import RunnerError, suggest_name
from connectors.redaction import register_secrets
from connectors.storage import is_url
from runner.actions.context import Connection
from runner.actions.run_info import RunInfo
from runner.workflow.templates.parser import map_leaves
from runner.workflow.templates.scope import Scope
from runner.workflow.templates.views import UnresolvedValueError

_BOOLEANS = {"true": True, "false": False}
"""A template renders an option as a string, and a storage client would treat the string "false" as true."""
_STORE_SCHEMES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "http", "https", "file")


def resolve_connection(raw_connection: Any, kind: str | None, scope: Scope, run: RunInfo) -> Connection:
    """Render `raw_connection`, look it up, and check that it is of the `kind` that the action connects to.

    Raises `UnresolvedValueError` if `scope` is offline and the connection depends on an unset environment variable.
    """
    if raw_connection is None:
        if kind == "database":
            raise RunnerError(
                '"connection" is required, beside "type": a name under "connections", or a URL such as '
                "sqlite:///shop.db."
            )
        return Connection()
    if kind is None:
        raise RunnerError('this action type takes no connection. Remove "connection".')
    connection = _find_connection(str(scope.create_evaluator(raw_connection)(run)), scope, run)
    register_secrets({"url": connection.url, **connection.options})
    if kind == "database":
        is_store = connection.url is None or connection.url.partition("://")[0] in _STORE_SCHEMES
        if is_store or connection.options:
            raise RunnerError(
                'this connection is not a database. A database connection has only a "url", such as '
                "postgresql://user@host/db."
            )
        connection.parse_database_url()
    elif connection.has_database_scheme:
        raise RunnerError("this connection is a database. Use database_source or database_sink.")
    return connection


def _find_connection(name: str, scope: Scope, run: RunInfo) -> Connection:
    """Interpret `name` as a URL, as a declared connection, or as a `RUNNER_CONNECTION_*` variable, in that order."""
    if is_url(name):
        return Connection(name, base_directory=scope.document.directory)
    if name in scope.connections:
        declaring_scope, raw_entry = scope.connections[name]
        entry = declaring_scope.create_evaluator(raw_entry)(run)
        options = map_leaves(entry.get("options") or {}, lambda text: _BOOLEANS.get(text.lower(), text), str)
        return Connection(entry.get("url"), options, declaring_scope.document.directory)
    if not re.fullmatch(r"[\w-]+", name):
        raise RunnerError(
            "the connection is neither a name nor a URL, such as postgresql://user@host/db or sqlite:///shop.db."
        )
    variable = "RUNNER_CONNECTION_" + name.upper().replace("-", "_")
    if value := os.environ.get(variable):
        if not value.lstrip().startswith("{"):
            return Connection(value, base_directory=scope.document.directory)
        try:
            return Connection(options=json.loads(value))
        except ValueError:
            raise RunnerError(f"{variable} must be a URL, or storage options as a JSON object.") from None
    suggestion = suggest_name(name, scope.connections, lists_names=False)
    if scope.offline and not suggestion:
        raise UnresolvedValueError
    hint = suggestion or f" Declare it under connections, or set {variable}."
    raise RunnerError(f'there is no connection "{name}".{hint}')
