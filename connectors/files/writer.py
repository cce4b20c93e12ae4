"""Writes one member to staged files: a single file, shards, or Hive partitions."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.errors import RunnerError
from connectors.files.hive import group_rows_by_partition
from connectors.formats import FORMATS, load_encoder
from connectors.formats.base import PARTITION_TYPES_KEY, FileWriter
from connectors.interfaces import Output
from connectors.limits import MIB
from connectors.storage.base import Store
from connectors.storage.compression import CompressedOutputStream
from connectors.storage.file import StoredFile
from connectors.types.column import ColumnEncoding
from connectors.types.type_names import format_type

_MAX_BUFFERED_BYTES = 64 * MIB


class _PartitionChunk(NamedTuple):
    partition_path: str
    row_count: int
    payload: Any
    """For `FileWriter.write`."""


class PartitionedPayload(NamedTuple):
    file_metadata: dict[str, str]
    chunks: list[_PartitionChunk]


class StagedFile(Struct, frozen=True):
    """A complete file that is not yet published."""

    path: str
    partition_path: str
    row_count: int | None
    size_bytes: int


class StagingArea(Struct, frozen=True):
    store: Store
    directory: str
    owner: str = ""
    """Recorded in each file's metadata."""

    def create_file(self, compression: str = "") -> tuple[str, CompressedOutputStream]:
        """Return a random path and a stream to it, so that a retry cannot collide with the file of a lost worker."""
        path = f"{self.directory}/{os.urandom(8).hex()}"
        return path, CompressedOutputStream(self.store.create_file(path, self.owner), compression)

    def copy_file(self, file: StoredFile) -> StagedFile:
        path, output_stream = self.create_file()
        with file.open_raw() as input_stream, file.store.translate_errors("read", file.info.path):
            while data := input_stream.read(16 * MIB):
                output_stream.write(data)
        if output_stream.written_bytes > MIB or not file.store.is_remote:
            file.verify_unchanged()
        output_stream.close()
        return StagedFile(path, partition_path="", row_count=None, size_bytes=output_stream.written_bytes)


class FileOutput(Output, Struct, frozen=True, dict=True):
    staging: StagingArea
    format: str
    compression: str = ""
    max_rows: int | None = None
    partition_by: Sequence[str] = ()

    def __post_init__(self) -> None:
        load_encoder(self.format)  # Import the module once, before the workers are forked.

    @property
    def is_remote(self) -> bool:
        return self.staging.store.is_remote

    @property
    def supports_distributed_writes(self) -> bool:
        return self.max_rows is not None

    @property
    def releases_gil(self) -> bool:
        return FORMATS[self.format].releases_gil and not self.partition_by

    def prepare_batch(self, batch: Batch) -> PartitionedPayload:
        encoder = load_encoder(self.format)
        if not self.partition_by:
            return PartitionedPayload({}, [_PartitionChunk("", len(batch), encoder.prepare_batch(batch))])
        batch = batch.materialize_columns()
        partition_names = {batch.find_column_name(name) for name in self.partition_by}
        stored_columns = {name: column for name, column in batch.columns.items() if name not in partition_names}
        if not stored_columns and len(batch):
            raise RunnerError(
                '"partition_by" lists every column, which leaves nothing to write. Remove a column from it.',
                config_path=("partition_by",),
            )
        type_names = {
            name: format_type(column.values.type)
            for name, column in batch.columns.items()
            if name in partition_names and column.encoding is ColumnEncoding.TYPED
        }
        table = encoder.prepare_batch(batch.with_columns(stored_columns))
        chunks = [
            _PartitionChunk(partition_path, len(indices), table.take(indices))
            for partition_path, indices in group_rows_by_partition(batch, self.partition_by)
        ]
        return PartitionedPayload({PARTITION_TYPES_KEY: json.dumps(type_names)}, chunks)

    def encode_batches(self, prepared: list[PartitionedPayload]) -> PartitionedPayload:
        tables_by_partition: dict[str, list[pa.Table]] = {}
        for payload in prepared:
            for chunk in payload.chunks:
                tables_by_partition.setdefault(chunk.partition_path, []).append(chunk.payload)
        encoder = load_encoder(self.format)
        chunks = []
        for partition_path, tables in tables_by_partition.items():
            table = pa.concat_tables(tables)
            # The writer cannot split an encoded table into shards.
            encoded = table if self.max_rows else encoder.encode_table(table)
            chunks.append(_PartitionChunk(partition_path, len(table), encoded))
        return PartitionedPayload(prepared[0].file_metadata, chunks)

    def open_writer(self) -> _PartitionedWriter:
        return _PartitionedWriter(self)


class _OpenFile:
    def __init__(self, output: FileOutput, partition_path: str, metadata: dict[str, str]) -> None:
        self._path, self._stream = output.staging.create_file(output.compression)
        self._partition_path = partition_path
        self.writer: FileWriter = load_encoder(output.format).open_writer(self._stream, metadata)
        self.row_count = 0

    def close(self) -> StagedFile:
        self.writer.close()
        return StagedFile(self._path, self._partition_path, self.row_count, self._stream.written_bytes)


class _PartitionedWriter:
    def __init__(self, output: FileOutput) -> None:
        self._output = output
        self._open_files: dict[str, _OpenFile] = {}
        self._staged_files: list[StagedFile] = []

    def write(self, payload: PartitionedPayload) -> None:
        for chunk in payload.chunks:
            for partition_path, row_count, rows in self._split_into_shards(chunk):
                if partition_path not in self._open_files:
                    self._open_files[partition_path] = _OpenFile(self._output, partition_path, payload.file_metadata)
                file = self._open_files[partition_path]
                file.writer.write(rows)
                file.row_count += row_count
        if sum(file.writer.buffered_bytes for file in self._open_files.values()) > _MAX_BUFFERED_BYTES:
            for file in self._open_files.values():
                file.writer.flush()

    def _split_into_shards(self, chunk: _PartitionChunk) -> Iterator[_PartitionChunk]:
        """Yield slices of `chunk` that each fit in the open file. A full file is closed before the next slice."""
        max_rows, path = self._output.max_rows, chunk.partition_path
        if max_rows is None or not chunk.row_count:
            yield chunk
            return
        start = 0
        while start < chunk.row_count:
            written_rows = self._open_files[path].row_count if path in self._open_files else 0
            if written_rows == max_rows:
                self._staged_files.append(self._open_files.pop(path).close())
                written_rows = 0
            row_count = min(chunk.row_count - start, max_rows - written_rows)
            yield _PartitionChunk(path, row_count, chunk.payload.slice(start, row_count))
            start += row_count

    def close(self) -> list[StagedFile]:
        store = self._output.staging.store
        return self._staged_files + store.map_requests(_OpenFile.close, list(self._open_files.values()))
