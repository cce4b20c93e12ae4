"""Checks of a load request that need no rows, and that precede its DDL."""

from collections.abc import Sequence

from connectors.databases.catalog import Catalog
from connectors.databases.change_loader import ChangeLoader
from connectors.databases.load import SNAPSHOT_MODES, LoadRequest
from connectors.databases.model import TableName
from connectors.databases.session import Session
from connectors.errors import RunnerError


def validate_dialect_support(load: LoadRequest, session: Session) -> None:
    """Raise `RunnerError` if `load` must compare rows, and the dialect of `session` cannot."""
    if isinstance(session.loader, ChangeLoader):
        return
    cause = f"is not supported for {session.connection.url.label}, because its dialect cannot compare rows exactly."
    if load.mode in SNAPSHOT_MODES:
        raise RunnerError(f'"mode: {load.mode}" {cause} Use "mode: replace" or "mode: merge".', config_path=("mode",))
    if load.replaces_some_rows:
        raise RunnerError(
            f'"replace_where" {cause} Use "mode: merge", or replace the whole table.', config_path=("replace_where",)
        )


def validate_keeps_earlier_loads(load: LoadRequest, earlier_loads: Sequence[LoadRequest], catalog: Catalog) -> None:
    """Raise `RunnerError` if `load` and one of `earlier_loads` write one table, and one would undo the other."""

    def index_tables(request: LoadRequest) -> dict[tuple[str, str], str]:
        return {catalog.get_table_identity(TableName(data.name, request.schema)): data.name for data in request.tables}

    removes_other_rows = load.mode in ("replace", *SNAPSHOT_MODES) and not load.replaces_some_rows
    for earlier in earlier_loads:
        if removes_other_rows or earlier.mode == "mirror":
            tables = index_tables(earlier)
            if identity := next(filter(tables.__contains__, index_tables(load)), None):
                raise RunnerError(
                    f'"{earlier.action}" writes "{tables[identity]}" too, so one would undo the other. Change one.'
                )
