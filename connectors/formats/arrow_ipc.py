"""Arrow IPC. The file format is read and written, and the stream format is read."""

from collections.abc import Iterator

import pyarrow as pa

from connectors.batch.batch import Batch, combine_small_batches
from connectors.batch.provenance import RowNumberProvenance
from connectors.formats.arrow_batches import BatchBuilder, translate_read_errors
from connectors.formats.arrow_schema import create_table
from connectors.formats.base import Encoder, ReadRequest
from connectors.interfaces import InMemoryPartition, Partition
from connectors.storage.base import OutputStream
from connectors.storage.file import StoredFile
from connectors.types import arrays
from connectors.types.column import Column

_FILE_MAGIC = b"ARROW1"


def plan_partitions(file: StoredFile, request: ReadRequest) -> Iterator[Partition]:
    for batch in combine_small_batches(_read_batches(file, request), request.partitioning.block_bytes):
        yield InMemoryPartition([batch])


def create_encoder(format_name: str) -> Encoder:
    return _ArrowEncoder()


def _read_batches(file: StoredFile, request: ReadRequest) -> Iterator[Batch]:
    with translate_read_errors(file, "Arrow"), file.open_seekable() as stream:
        is_file_format = stream.read(len(_FILE_MAGIC)) == _FILE_MAGIC
        stream.seek(0)
        row_count = -1  # It is needed only to validate a pandas range index.
        if is_file_format:
            reader = pa.ipc.open_file(stream)
            batch_indices = range(reader.num_record_batches)
            record_batches = map(reader.get_batch, batch_indices)
            if b"pandas" in (reader.schema.metadata or {}):
                row_count = sum(reader.get_batch(index).num_rows for index in batch_indices)
        else:
            reader = record_batches = pa.ipc.open_stream(stream)
        builder = BatchBuilder(reader.schema, row_count, request.projection)
        row_number = 1
        for record_batch in record_batches:
            record_batch.validate(full=True)
            for chunk in _split_by_decoded_size(record_batch, request.partitioning.block_bytes):
                yield builder.create_batch(chunk, RowNumberProvenance(file.name, row_number))
                row_number += chunk.num_rows
        if row_number == 1:
            yield builder.create_empty_batch(RowNumberProvenance(file.name))


def _split_by_decoded_size(record_batch: pa.RecordBatch, block_bytes: int) -> Iterator[pa.RecordBatch]:
    """Yield slices of `record_batch` that fit in `block_bytes` after their dictionaries are decoded."""
    row_count = max(1, block_bytes // max(1, sum(map(arrays.measure_dictionary_values, record_batch.columns))))
    return (record_batch.slice(start, row_count) for start in range(0, record_batch.num_rows, row_count))


class _ArrowEncoder:
    def prepare_batch(self, batch: Batch) -> pa.Table:
        return create_table(batch.map_columns(_decode_dictionary))

    def encode_table(self, table: pa.Table) -> pa.Table:
        return table

    def open_writer(self, stream: OutputStream, metadata: dict[str, str]) -> _ArrowWriter:
        return _ArrowWriter(stream)


def _decode_dictionary(name: str, column: Column) -> Column:
    # The file format does not allow a dictionary to change between record batches.
    if pa.types.is_dictionary(column.values.type):
        return column.with_values(arrays.normalize_layout(column.values))
    return column


class _ArrowWriter:
    buffered_bytes = 0

    def __init__(self, stream: OutputStream) -> None:
        self._stream = stream
        self._writer: pa.ipc.RecordBatchFileWriter = None

    def write(self, payload: pa.Table) -> None:
        self._writer = self._writer or pa.ipc.new_file(_ArrowOutputFile(self._stream), payload.schema)
        self._writer.write_table(payload)

    def flush(self) -> None:
        """Do nothing, because this writer has no buffer."""

    def close(self) -> None:
        self._writer.close()
        self._stream.close()


class _ArrowOutputFile:
    """Adapts an `OutputStream` to the part of the file interface that pyarrow uses."""

    closed = False

    def __init__(self, stream: OutputStream) -> None:
        self._stream = stream

    def write(self, data: bytes) -> None:
        self._stream.write(bytes(data))
