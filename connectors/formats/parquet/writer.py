"""Writes Parquet. Workers encode complete row groups, and the writer concatenates them."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from connectors.batch.batch import Batch
from connectors.formats.arrow_schema import create_table
from connectors.formats.parquet.footer import RowGroupConcatenator
from connectors.limits import MIB
from connectors.storage.base import OutputStream
from connectors.types.column import Column
from connectors.types.format import format_as_text

_ROW_GROUP_BYTES = 4 * MIB
_MIN_ENCODED_BYTES = MIB
"""A smaller table is buffered by the writer, so that it does not become a row group of its own."""
_MAX_STATISTICS_VALUE_BYTES = 100
_SAMPLE_ROWS = 1000


class ParquetEncoder:
    def prepare_batch(self, batch: Batch) -> pa.Table:
        return create_table(batch.map_columns(_to_storable_column))

    def encode_table(self, table: pa.Table) -> pa.Table | pa.Buffer:
        return _encode_row_group(table) if table.nbytes >= _MIN_ENCODED_BYTES else table

    def open_writer(self, stream: OutputStream, metadata: dict[str, str]) -> _ParquetWriter:
        return _ParquetWriter(RowGroupConcatenator(stream, metadata))


def _to_storable_column(name: str, column: Column) -> Column:
    # Parquet has no type for an interval of months, days and nanoseconds.
    return Column(format_as_text(column.values)) if pa.types.is_interval(column.values.type) else column


def _encode_row_group(table: pa.Table) -> pa.Buffer:
    """Return a complete Parquet file that has `table` as its only row group."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        row_group_size=max(1, table.num_rows),
        use_dictionary=_select_dictionary_columns(table),
        write_statistics=_select_statistics_columns(table),
        write_page_index=False,
        data_page_size=MIB // 4,  # A page stays in the CPU cache while it is compressed.
        write_batch_size=4096,
    )
    return sink.getvalue()


def _select_dictionary_columns(table: pa.Table) -> list[str] | bool:
    """Omit columns of mostly distinct values, whose dictionary takes a quarter of the time and saves no space."""
    if table.num_rows < _SAMPLE_ROWS:
        return True
    return [name for name in table.schema.names if _has_repeated_values(table[name].slice(0, _SAMPLE_ROWS))]


def _has_repeated_values(sample: pa.ChunkedArray) -> bool:
    try:
        return bool(len(pc.unique(sample)) < len(sample) * 0.9)
    except pa.ArrowNotImplementedError:
        return False


def _select_statistics_columns(table: pa.Table) -> list[str] | bool:
    """Omit columns of long strings, whose min/max statistics are of no use to queries."""
    if any(getattr(type_, "storage_type", type_).num_fields for type_ in table.schema.types):
        return True  # A list would have to name each leaf of the nested columns.
    max_column_bytes = _MAX_STATISTICS_VALUE_BYTES * max(_SAMPLE_ROWS, table.num_rows)
    return [name for name in table.schema.names if table[name].nbytes <= max_column_bytes]


class _ParquetWriter:
    def __init__(self, concatenator: RowGroupConcatenator) -> None:
        self._concatenator = concatenator
        self._tables: list[pa.Table] = []
        self.buffered_bytes = 0

    def write(self, payload: pa.Table | pa.Buffer) -> None:
        if isinstance(payload, pa.Buffer):
            self.flush()
            self._concatenator.append_file(payload)
            return
        self._tables.append(payload)
        self.buffered_bytes += payload.nbytes
        if self.buffered_bytes >= _ROW_GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if any(table.num_rows for table in self._tables):
            self._concatenator.append_file(_encode_row_group(pa.concat_tables(self._tables)))
            self._tables, self.buffered_bytes = [], 0

    def close(self) -> None:
        self.flush()
        if self._concatenator.is_empty:
            self._concatenator.append_file(_encode_row_group(self._tables[0]))
        self._concatenator.close()
