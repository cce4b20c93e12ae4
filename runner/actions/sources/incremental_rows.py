"""Plans the tables of an incremental database source from their stored cursors."""

import datetime as dt
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import msgspec
import pyarrow as pa
from msgspec.structs import replace
from pydantic import Field, field_validator

from connectors.batch.batch import match_name
from connectors.databases.cursors import Cursor, CursorValue, is_in_future
from connectors.databases.model import TableScan
from connectors.databases.source import TableSource
from connectors.errors import suggest_name
from connectors.interfaces import Source
from connectors.limits import PartitioningConfig
from runner.actions.base import ConfigModel, create_config_error
from runner.actions.config_types import Name
from runner.actions.context import PlanningContext, StateUpdates
from runner.actions.run_info import RunInfo
from runner.actions.sources.incremental_table import IncrementalTableSource, TableState
from runner.actions.sources.late_rows import read_batches
from runner.actions.sources.table_selection import TableAliases, match_tables
from runner.dataset.increments import IncrementalInfo
from runner.dataset.patterns import find_by_pattern
from runner.expressions.functions.durations import parse_duration

if TYPE_CHECKING:
    from connectors.databases.session import Session


def _is_number(text: str) -> bool:
    return text.replace(".", "", 1).isdigit()


class IncrementalConfig(ConfigModel):
    cursor: Name | dict[str, Name] = Field(
        description=(
            "A column whose value increases with every change, or a map of table names or globs to such columns."
        )
    )
    lookback: str | None = Field(
        None,
        description=(
            "How far below the last cursor value rows are compared again: a duration (`10m` by default) or a number."
        ),
    )

    @field_validator("lookback")
    @classmethod
    def _validate_lookback(cls, value: str) -> str:
        if value.startswith("-") or (not _is_number(value) and parse_duration(value) < dt.timedelta()):
            raise ValueError("this cannot be negative.")
        return value

    @property
    def span(self) -> dt.timedelta | Decimal | None:
        if self.lookback is None:
            return None
        return Decimal(self.lookback) if _is_number(self.lookback) else parse_duration(self.lookback)


class NewRows:
    """Creates the source of each table, and collects their states for the commit."""

    def __init__(
        self, context: PlanningContext[Any], session: Session, config: IncrementalConfig, aliases: TableAliases
    ) -> None:
        self._context, self._session, self._config, self._aliases = context, session, config, aliases
        self._sources: dict[str, IncrementalTableSource] = {}
        if isinstance(config.cursor, dict):
            match_tables(list(config.cursor), aliases, ("incremental", "cursor"))
        self._checkpoint = context.load_checkpoint()
        self._increment = self._checkpoint.base_increment
        self._stored_states = msgspec.convert(self._checkpoint.stored_value or {}, dict[str, TableState])
        self.is_resumed = bool(self._stored_states)
        self._is_only_mirrored = context.is_only_mirrored()
        self._unmatched_cursors: dict[str, str] = {}
        """For each cursor column that a table lacks: a suggestion."""

    def has_new_rows(self) -> bool:
        return any(source.has_new_rows for source in self._sources.values())

    def warn_of_unused_cursors(self) -> None:
        """Add a warning for each cursor column that no table has. Call it after the last `create_source`."""
        used_names = [source.cursor.column.casefold() for source in self._sources.values()]
        for column, suggestion in self._unmatched_cursors.items():
            if column.casefold() not in used_names:
                self._context.add_warning(f'no table has the cursor "{column}", so all rows are read.{suggestion}')

    def plan_updates(self) -> StateUpdates:
        return self._checkpoint.plan_updates(self._collect_states)

    def _collect_states(self) -> dict[str, TableState]:
        """A table without a new state keeps its cursor, but its mirror may have been written from other rows."""
        states = {name: replace(state, mirror_digests=[]) for name, state in self._stored_states.items()}
        for name, source in self._sources.items():
            if source.state:
                states[name] = replace(source.state, mirror_digests=source.mirror_digests)
        return states

    def create_source(self, scan: TableScan) -> tuple[Source, IncrementalInfo | None]:
        """Return the source and the increment of `scan`. A table without a cursor column is read in full."""
        aliases, cursor_config = self._aliases[scan.table], self._config.cursor
        name = aliases[0]
        column = cursor_config if isinstance(cursor_config, str) else find_by_pattern(cursor_config, *aliases)
        if column is None:
            return TableSource(self._session, scan), None
        column_types = _read_column_types(Cursor(self._session, scan, column))
        if not (column_name := match_name(column, column_types)):
            is_glob = isinstance(cursor_config, dict) and not any(match_name(alias, cursor_config) for alias in aliases)
            if self._is_only_mirrored and is_glob:
                self._unmatched_cursors.setdefault(column, suggest_name(column, column_types))
                return TableSource(self._session, scan), None
            raise create_config_error(
                f'"{name}" has no column "{column}".{suggest_name(column, column_types)}', "incremental", "cursor"
            )
        stored_state = self._stored_states.get(name)
        previous_state = None if self._context.run.full_refresh else stored_state
        if previous_state and previous_state.cursor.casefold() != column_name.casefold():
            raise create_config_error(
                f'the state of "{name}" is for the cursor "{previous_state.cursor}". Run once with --full-refresh.',
                "incremental",
                "cursor",
            )
        cursor = Cursor(self._session, scan, column_name)
        if (
            previous_state
            and not previous_state.window
            and is_in_future(previous_state.start)
            and self._has_recent_rows(cursor, previous_state.start)
        ):
            previous_state = None  # Version 0.3 skipped the rows added after a future timestamp.
        self._sources[name] = source = IncrementalTableSource(
            cursor, column_types, previous_state, self._config.span, self._is_only_mirrored, self._checkpoint.key
        )
        if cause := source.compare_with_state():
            self._context.add_warning(f'all rows of "{name}" are read again, because {cause}.')
            source.discard_state()
        is_resumed = bool(source.previous_state)
        is_repeated = self._increment.is_repeated or (bool(stored_state) and not is_resumed)
        return source, replace(self._increment, is_partial=is_resumed, is_repeated=is_repeated, is_resumed=is_resumed)

    def _has_recent_rows(self, cursor: Cursor, reference_value: CursorValue) -> bool:
        """Return whether any cursor value is between the workflow's first recorded run and the present."""
        ranges = self._context.run.state.load_run_ranges()
        first_ids = [first_id for first_id, last_id in ranges if last_id]
        has_start = first_ids and all(first_ids)
        return bool(
            cursor.count_rows_since(RunInfo.parse_id(min(first_ids)).started_at if has_start else None, reference_value)
        )


def _read_column_types(cursor: Cursor) -> dict[str, pa.DataType]:
    if cursor.scan.query:
        batch, *_ = read_batches(cursor, cursor.select_no_rows(), PartitioningConfig())
        return {name: column.values.type for name, column in batch.columns.items()}
    return {info.name: info.type or pa.string() for info in cursor.scan.columns}
