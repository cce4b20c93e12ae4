"""Finds the rows that were committed with a cursor value below the start of the next read.

The state keeps a window: a hash of the cursor and the primary key of each recent row, and a count of the older rows.
Without a primary key, it also keeps a hash of each complete row.
"""

from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.databases.cursors import Cursor, CursorValue
from connectors.databases.model import TableScan
from connectors.databases.source import TableSource
from connectors.interfaces import ScanRequest
from connectors.limits import PartitioningConfig
from runner.engine.operators.key_encoding import encode_row_key, hash_keys

WINDOW_ROW_COUNT = 100_000


class Window(Struct, frozen=True):
    """A summary of the delivered rows. The field names are persisted in the state."""

    columns: dict[str, str]
    """The hashed columns, with the kind of each."""
    floor: CursorValue | None
    """The highest cursor value that is not in the window."""
    older_count: int
    hashes: str
    """Base64 of 64-bit integers."""
    row_hashes: str | None = None
    """Like `hashes`, but of all columns. Only for rows without a primary key."""

    @staticmethod
    def read_window(cursor: Cursor, column_kinds: Mapping[str, str], start: CursorValue, row_count: int) -> Window:
        """Read the window of the rows from `start` on, and of `WINDOW_ROW_COUNT` rows below `start`.

        `row_count` is the number of rows that have a cursor value.
        """
        names = list(dict.fromkeys([cursor.column, *cursor.scan.key]))
        floor = cursor.find_value_below(start, WINDOW_ROW_COUNT)
        key_hashes = _read_hashes(cursor, cursor.select_rows((">", floor), columns=names), names)
        row_hashes = None
        if not cursor.scan.key:
            row_hashes = _encode_hashes(_read_hashes(cursor, cursor.select_rows((">", floor)), list(column_kinds)))
        columns = {name: column_kinds[name] for name in names}
        return Window(columns, floor, row_count - len(key_hashes), _encode_hashes(key_hashes), row_hashes)

    def find_late_hashes(self, cursor: Cursor, stop: CursorValue | None, row_count: int) -> pa.Array | None:
        """Return the hashes of the new rows below `stop`, or None if some are indistinguishable from old rows.

        `row_count` is the number of rows below `stop`, including those up to `floor`.
        """
        names, stored_counts = list(self.columns), pc.value_counts(_decode_hashes(self.hashes))
        scan = cursor.select_rows((">", self.floor), ("<", stop), columns=names)
        current_hashes = _read_hashes(cursor, scan, names)
        if self.floor and row_count - len(current_hashes) > self.older_count:
            return None
        current_counts = pc.value_counts(current_hashes)
        matching_counts = stored_counts.field("counts").take(
            pc.index_in(current_counts.field("values"), stored_counts.field("values"))
        )
        if pc.greater(current_counts.field("counts"), matching_counts).true_count:  # A tie in a table without a key.
            return None
        return current_counts.field("values").filter(matching_counts.is_null())

    def can_hide_late_rows(
        self, cursor: Cursor, stop: CursorValue, late_hashes: pa.Array, names: Sequence[str] | None
    ) -> bool:
        """Return whether a late row below `stop` may have the cursor value that an updated row had before.

        `names` are the columns in `row_hashes`, or None if one of them is dropped or retyped.
        """
        if self.row_hashes is None:
            return False
        stored_hashes = _decode_hashes(self.row_hashes)
        if cursor.count_rows((">", self.floor)) <= len(stored_hashes):
            return False
        batches = self.read_known_rows(cursor, cursor.select_rows((">", self.floor), ("<", stop)), late_hashes)
        if names is None:
            return any(map(len, batches))
        current_counts = Counter(value for batch in batches for value in _hash_rows(batch, names).to_pylist())
        return bool(current_counts - Counter(stored_hashes.to_pylist()))

    def read_known_rows(self, cursor: Cursor, scan: TableScan, late_hashes: pa.Array) -> Iterator[Batch]:
        """Yield the rows of `scan` whose hash is not in `late_hashes`."""
        for batch in read_batches(cursor, scan, PartitioningConfig()):
            yield batch.filter(pc.invert(pc.is_in(_hash_rows(batch, list(self.columns)), late_hashes)))

    def compute_checksums(self, batches: Iterable[Batch]) -> dict[str, int]:
        """Return a checksum per column that depends on which row has which value, but not on the row order."""
        checksums: dict[str, int] = {}
        for batch in filter(len, batches):
            key_hashes = _hash_rows(batch, list(self.columns))
            for name in batch.columns:
                encoded_values = pc.replace_substring(format_rows(batch, [name]), '"', "")  # Equal for 1 and "1".
                checksum = pc.sum(pc.multiply(key_hashes, hash_keys(0, "column", encoded_values))).as_py()
                checksums[name] = (checksums.get(name, 0) + checksum) % 2**64
        return checksums

    def read_late_rows(
        self, cursor: Cursor, stop: CursorValue | None, late_hashes: pa.Array, partitioning: PartitioningConfig
    ) -> Iterator[Batch]:
        for batch in read_batches(cursor, cursor.select_rows((">", self.floor), ("<", stop)), partitioning):
            yield batch.filter(pc.is_in(_hash_rows(batch, list(self.columns)), late_hashes))


def read_batches(cursor: Cursor, scan: TableScan, partitioning: PartitioningConfig) -> Iterator[Batch]:
    for partition in TableSource(cursor.session, scan).plan_partitions(ScanRequest(partitioning=partitioning)):
        yield from partition.read()


def format_rows(batch: Batch, names: Sequence[str]) -> pa.Array:
    """Return one string per row. Two are equal if and only if the rows are equal in the columns `names`."""
    return batch.with_columns({name: batch.columns[name] for name in names}).apply_with_error_location(encode_row_key)


def _encode_hashes(values: pa.Array) -> str:
    return b64encode(values.sort().buffers()[1].to_pybytes()[: 8 * len(values)] if len(values) else b"").decode()


def _decode_hashes(text: str) -> pa.Array:
    data = b64decode(text)
    return pa.Array.from_buffers(pa.uint64(), len(data) // 8, [None, pa.py_buffer(data)])


def _read_hashes(cursor: Cursor, scan: TableScan, names: Sequence[str]) -> pa.Array:
    return pa.concat_arrays([_hash_rows(batch, names) for batch in read_batches(cursor, scan, PartitioningConfig())])


def _hash_rows(batch: Batch, names: Sequence[str]) -> pa.Array:
    return hash_keys(0, "window", format_rows(batch, names)) if len(batch) else pa.array([], pa.uint64())
