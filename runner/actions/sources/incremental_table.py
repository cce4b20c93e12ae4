"""Reads the rows of one table that earlier runs have not delivered with their current values."""

import datetime as dt
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from hashlib import blake2b

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.databases.cursors import Cursor, CursorSummary, CursorValue
from connectors.databases.model import TableScan
from connectors.databases.source import TableSource
from connectors.interfaces import InMemoryPartition, Partition, ScanRequest, Source
from connectors.limits import PartitioningConfig
from connectors.types.format import is_number
from runner.actions.sources.late_rows import Window, format_rows, read_batches


class TableState(Struct, frozen=True):
    """The incremental state of one table. The field names are persisted; version 0.3 wrote the first four."""

    cursor: str
    highest: CursorValue
    start: CursorValue
    """The cursor value at which the next read starts."""
    digests: list[str]
    """The digests of the rows from `start` on."""
    columns: dict[str, str] | None = None
    """The columns that `digests` cover, with the kind of each."""
    window: Window | None = None
    checksums: dict[str, int] | None = None
    """A checksum per column of the same rows, used when a dropped or retyped column invalidates `digests`."""
    mirror_digests: list[str] = []
    """For each mirror that the run updated: a digest of its destination and of how its rows were computed."""


class IncrementalTableSource(Source, Struct, dict=True):
    cursor: Cursor
    column_types: dict[str, pa.DataType]
    previous_state: TableState | None
    """None if the whole table is read."""
    lookback: dt.timedelta | Decimal | None
    is_only_mirrored: bool
    """Whether every sink accepts a row again. Rows with a null cursor value are then read in every run."""
    state_key: str
    mirror_digests: list[str] = []
    """Mirrors append to it, for the next state."""
    late_hashes: Sequence[int] = ()
    state: TableState | None = None
    has_new_rows: bool = False

    has_reproducible_order = False

    @property
    def size_bytes(self) -> int:
        return 0 if self.previous_state else self.full_source.size_bytes

    @cached_property
    def full_source(self) -> TableSource:
        """All rows of the table, in the same snapshot."""
        return TableSource(self.cursor.session, self.cursor.scan)

    @cached_property
    def column_kinds(self) -> dict[str, str]:
        """A type change within a kind, such as INTEGER to BIGINT, preserves digests."""
        return {name: "number" if is_number(type_) else str(type_) for name, type_ in self.column_types.items()}

    @property
    def fingerprint(self) -> str:
        """A text that changes with the source's state key, the table's columns and key, or the query."""
        scan = self.cursor.scan
        types = {name: str(type_) for name, type_ in self.column_types.items()}
        sql_types = [(info.source_type.sql_type, info.source_type.enum_labels) for info in scan.columns]
        return repr(
            [self.state_key, str(scan.table), scan.query, list(scan.key), scan.excludes_child_tables, types, sql_types]
        )

    @cached_property
    def summary(self) -> CursorSummary:
        return self.cursor.read_summary(self._digest_start if self.previous_state else None)

    def discard_state(self) -> None:
        """Read the whole table, as in a first run."""
        self.previous_state = None
        self.__dict__.pop("summary", None)

    @property
    def _digest_start(self) -> CursorValue | None:
        """The cursor value from which digests are compared. None if a digested column is dropped or retyped."""
        assert self.previous_state
        return self.previous_state.start if self._has_columns(self.previous_state.columns or {}) else None

    def _has_columns(self, column_kinds: Mapping[str, str]) -> bool:
        return column_kinds.items() <= self.column_kinds.items()

    def compare_with_state(self) -> str | None:
        """Set `late_hashes`. Return the cause if new rows cannot be distinguished from delivered rows."""
        cursor, previous_state = self.cursor, self.previous_state
        if not previous_state:
            return None
        if not (window := previous_state.window):
            return self._infer_digest_columns(previous_state)
        if not self._has_columns(window.columns):
            return "its cursor or a column of its primary key was dropped or retyped"
        summary = self.summary
        row_count = summary.earlier_count if self._digest_start else summary.row_count - summary.null_count
        late_hashes = window.find_late_hashes(cursor, self._digest_start, row_count)
        if late_hashes is None:
            return "rows were added far below the cursor, or with an earlier cursor value and no primary key"
        self.late_hashes = late_hashes
        names = list(previous_state.columns or ()) if self._digest_start else None
        if window.can_hide_late_rows(cursor, previous_state.start, late_hashes, names):
            return "it has no primary key, and rows below the lookback differ from those delivered"
        if self._digest_start:
            return None
        known_rows = window.read_known_rows(cursor, cursor.select_rows((">=", previous_state.start)), late_hashes)
        checksums, stored_checksums = window.compute_checksums(known_rows), previous_state.checksums
        if checksums and (
            not stored_checksums or any(stored_checksums.get(name, value) != value for name, value in checksums.items())
        ):
            return "a column was dropped or retyped, and rows within the lookback may have been updated"
        return None

    def _infer_digest_columns(self, previous_state: TableState) -> str | None:
        """Infer the digested columns, which version 0.3 did not store. Return the cause if that fails.

        Only prefixes of the column list are tried, because added columns usually come last.
        """
        cursor, names, stored_digests = self.cursor, list(self.column_kinds), Counter(previous_state.digests)
        scan = cursor.select_rows((">=", previous_state.start), ("<=", previous_state.highest))
        for column_count in range(len(names), names.index(cursor.column), -1):
            prefix = names[:column_count]
            current_digests = Counter(_read_digests(cursor, scan, prefix, PartitioningConfig()))
            if current_digests <= stored_digests or stored_digests <= current_digests:
                self.previous_state = replace(
                    previous_state, columns={name: self.column_kinds[name] for name in prefix}
                )
                return None
            if current_digests & stored_digests:
                break
        return "the state of version 0.3 does not show whether rows within the lookback or their columns have changed"

    def plan_partitions(self, request: ScanRequest) -> Iterator[Partition]:
        partitioning = request.partitioning
        cursor, previous_state, summary = self.cursor, self.previous_state, self.summary
        if not self.is_only_mirrored:
            cursor.validate_not_null(summary)
        highest = cursor.find_max_value(summary, previous_state.highest if previous_state else None)
        if previous_state:
            for batch in self._read_new_rows(previous_state, partitioning):
                self.has_new_rows |= bool(len(batch))
                yield InMemoryPartition([batch])
        else:
            self.has_new_rows = summary.row_count > 0
            yield from self.full_source.plan_partitions(request)
        if highest:
            self.state = self._read_state(highest, partitioning)

    def _read_state(self, highest: CursorValue, partitioning: PartitioningConfig) -> TableState:
        cursor, previous_state, summary = self.cursor, self.previous_state, self.summary
        start = cursor.subtract_lookback(highest, self.lookback, previous_state.start if previous_state else None)
        window = Window.read_window(cursor, self.column_kinds, start, summary.row_count - summary.null_count)
        digests: list[str] = []

        def record_digests(batch: Batch) -> Batch:
            digests.extend(_compute_digests(batch, list(self.column_kinds)))
            return batch

        lookback_rows = read_batches(cursor, cursor.select_rows((">=", start)), partitioning)
        checksums = window.compute_checksums(map(record_digests, lookback_rows))
        return TableState(
            cursor=cursor.column,
            highest=highest,
            start=start,
            digests=digests,
            columns=self.column_kinds,
            window=window,
            checksums=checksums,
        )

    def _read_new_rows(self, previous_state: TableState, partitioning: PartitioningConfig) -> Iterator[Batch]:
        cursor, start = self.cursor, self._digest_start
        if previous_state.window and len(self.late_hashes):
            yield from previous_state.window.read_late_rows(cursor, start, self.late_hashes, partitioning)
        if self.summary.null_count:
            yield from read_batches(cursor, cursor.select_null_rows(), partitioning)
        unmatched_counts = Counter(previous_state.digests)
        scan = cursor.select_rows((">=", start)) if start else cursor.select_no_rows()
        for batch in read_batches(cursor, scan, partitioning):
            digests = _compute_digests(batch, list(previous_state.columns or batch.columns)) if start else []
            is_new = []
            for digest in digests:
                is_new.append(not unmatched_counts[digest])
                if unmatched_counts[digest]:
                    unmatched_counts[digest] -= 1
            yield batch.filter(pa.array(is_new, pa.bool_()))


def _read_digests(cursor: Cursor, scan: TableScan, names: Sequence[str], partitioning: PartitioningConfig) -> list[str]:
    return [digest for batch in read_batches(cursor, scan, partitioning) for digest in _compute_digests(batch, names)]


def _compute_digests(batch: Batch, names: Sequence[str]) -> list[str]:
    encoded_rows = format_rows(batch, names).view(pa.binary()).to_pylist()
    return [blake2b(text, digest_size=12).hexdigest() for text in encoded_rows]
