"""Describes the rows that a sink loads into a database."""

import datetime as dt
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Literal

import pyarrow as pa
from msgspec import Struct, field

from connectors.batch.batch import Batch
from connectors.constraints import KeyColumns, Relationships
from connectors.databases.row_filter import RowFilter
from connectors.interfaces import Destination
from connectors.threshold import Threshold
from connectors.types.column import SourceColumnType

LoadMode = Literal["replace", "append", "merge", "mirror", "scd2"]
SNAPSHOT_MODES = ("mirror", "scd2")
"""The modes that delete or close the rows that a full snapshot lacks."""
KEYED_MODES = ("merge", *SNAPSHOT_MODES)
KeyMatch = Literal["exact", "collation"]


class TableData(Struct, frozen=True):
    name: str
    columns: Mapping[str, tuple[pa.DataType, SourceColumnType | None]]
    """The types from which each column of a new table is created."""
    row_count: int
    read_batches: Callable[[Mapping[str, pa.DataType | None]], Iterator[Batch]]
    """Yields the given columns, cast to the given types. A type of None leaves a column unchanged."""
    key: KeyColumns = ()
    """The merge key, if it is not the primary key."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    """By column name, the reason why its inferred type is text."""
    find_violation: Callable[[Destination], str | None] = lambda destination: None
    """Returns why these rows must not be written to the table in its present state."""
    must_exist: bool = False
    """Whether earlier runs have loaded rows into the table that are not part of this load."""
    check_merge_key: Callable[[KeyColumns], str | None] = lambda key: None
    """Returns why these rows must not be merged by a key."""
    sparse_columns: Collection[str] = ()
    """Columns whose nulls may represent a field that the input did not have."""
    deleted_keys: TableData | None = None
    """For a mirror: the keys to delete, if the rows are only the changes. Otherwise every other row is deleted."""
    is_partial: bool = False
    """Whether the rows are an increment, so that the absence of a row does not mean that it was deleted."""
    max_delete: Threshold | None = None
    """None applies the default limit."""
    method: str | None = None
    """Replaces `ChangeCounts.method` in the report."""
    replace_where: RowFilter | None = None
    """For `replace`: the rows that are replaced, if not all are."""

    @property
    def has_all_rows(self) -> bool:
        return not self.is_partial and self.deleted_keys is None


class LoadRequest(Struct, frozen=True):
    action: str
    mode: LoadMode
    schema: str | None
    tables: Sequence[TableData]
    relationships: Relationships
    add_columns: bool = False
    alter_columns: bool = False
    input_tables: Collection[tuple[str, str]] = ()
    """The tables that the same run reads."""
    key_match: KeyMatch = "exact"
    started_at: dt.datetime | None = None
    """When the run started. Required for `scd2`."""

    @property
    def replaces_some_rows(self) -> bool:
        return any(data.replace_where for data in self.tables)

    def is_snapshot(self, data: TableData) -> bool:
        """Return whether the rows that `data` lacks are deleted from its table."""
        return self.mode in SNAPSHOT_MODES and data.has_all_rows


class ChangeCounts(Struct, frozen=True):
    """How a load changes one table. The field names are keys of the report."""

    method: str
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    unchanged: int = 0


def describe_missing_table(name: str) -> str:
    return (
        f"{name} is missing, and this run has only the rows that are new since the last one. "
        "Run with --full-refresh to load all rows again."
    )
