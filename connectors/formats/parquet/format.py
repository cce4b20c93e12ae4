"""Parquet. Row groups are the unit of parallel reading and of skipping."""

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.batch.provenance import RowNumberProvenance
from connectors.formats.arrow_batches import BatchBuilder, translate_read_errors
from connectors.formats.base import PARTITION_TYPES_KEY, Encoder, ReadRequest
from connectors.formats.parquet.row_groups import RowGroup, group_consecutive_row_groups, select_row_groups
from connectors.formats.parquet.sizes import estimate_row_bytes
from connectors.formats.parquet.types import decode_columns, detect_int96_unit, find_decoders
from connectors.formats.parquet.writer import ParquetEncoder
from connectors.interfaces import InMemoryPartition, Partition, SizedPartition
from connectors.limits import MIB
from connectors.storage.file import StoredFile

_MAX_BATCH_ROWS = 1 << 16
_MAX_DECODED_BLOCKS = 2
"""The maximum size of a decoded batch, as a multiple of `block_bytes`."""


def plan_partitions(file: StoredFile, request: ReadRequest) -> Iterator[Partition]:
    if not file.is_seekable:
        yield from (InMemoryPartition([batch]) for batch in _RowGroupPartition(file, request).read())
    elif file.data is not None:
        yield _RowGroupPartition(file, request)
    else:
        yield from (sized.partition for sized in plan_sized_partitions(file, request, min_count=1))


def plan_sized_partitions(file: StoredFile, request: ReadRequest, min_count: int) -> Iterator[SizedPartition]:
    with _open_parquet(file) as parquet:
        row_groups = select_row_groups(parquet, request)
        int96_unit = detect_int96_unit(parquet)
    total_bytes = sum(group.size_bytes for group in row_groups)
    target_bytes = min(request.partitioning.partition_bytes * 3 // 4, total_bytes // min_count)

    def create_partition(groups: Sequence[RowGroup]) -> SizedPartition:
        return SizedPartition(
            _RowGroupPartition(file, request, groups, int96_unit),
            row_count=sum(group.row_count for group in groups),
            size_bytes=sum(group.size_bytes for group in groups),
        )

    start = size_bytes = 0
    for end, group in enumerate(row_groups[:-1], 1):
        size_bytes += group.size_bytes
        if size_bytes >= target_bytes:
            yield create_partition(row_groups[start:end])
            start, size_bytes = end, 0
    yield create_partition(row_groups[start:])


def count_row_groups(file: StoredFile) -> int:
    with _open_parquet(file) as parquet:
        return int(parquet.num_row_groups)


def estimate_scan_fraction(file: StoredFile, request: ReadRequest) -> float:
    with _open_parquet(file) as parquet:
        row_count = sum(group.row_count for group in select_row_groups(parquet, request))
        return float(row_count / max(1, parquet.metadata.num_rows))


def create_encoder(format_name: str) -> Encoder:
    return ParquetEncoder()


@contextmanager
def _open_parquet(
    file: StoredFile,
    int96_unit: str = "us",
    dictionary_columns: Sequence[str] = (),
    metadata: Any = None,
    open_stream: BinaryIO | None = None,
) -> Iterator[Any]:
    """Open `file`, through `open_stream` if it is given. Each new stream of a file that is not seekable copies it."""
    has_latency = file.store.is_remote and file.data is None
    with (
        translate_read_errors(file, "Parquet"),
        nullcontext(open_stream) if open_stream else file.open_seekable() as stream,
        _open_native_file(file, stream) as source,
    ):
        yield pq.ParquetFile(
            source,
            metadata=metadata,
            pre_buffer=False,
            read_dictionary=dictionary_columns,
            buffer_size=8 * MIB if has_latency else MIB,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
        )


def _open_native_file(file: StoredFile, stream: BinaryIO) -> AbstractContextManager[Any]:
    """Return an Arrow file for `file`, which reads without the GIL, or `stream` if there is none."""
    if file.is_seekable and file.data is not None:
        return pa.BufferReader(file.data)  # type: ignore[no-any-return]
    if file.is_seekable and not file.store.is_remote:
        return pa.OSFile(file.info.path)  # type: ignore[no-any-return]
    return nullcontext(stream)


class _RowGroupPartition(Struct, frozen=True):
    file: StoredFile
    request: ReadRequest
    row_groups: Sequence[RowGroup] | None = None
    """None if the footer was not read during planning; `int96_unit` is then None too."""
    int96_unit: str | None = None

    def read(self) -> Iterator[Batch]:
        with (
            translate_read_errors(self.file, "Parquet"),
            self.file.open_seekable() as stream,
            _open_parquet(self.file, self.int96_unit or "us", open_stream=stream) as parquet,
        ):
            if self.int96_unit is None and detect_int96_unit(parquet) == "ns":
                yield from replace(self, int96_unit="ns").read()
                return
            row_groups = select_row_groups(parquet, self.request) if self.row_groups is None else self.row_groups
            builder = BatchBuilder(parquet.schema_arrow, parquet.metadata.num_rows, self.request.projection)
            decoders = find_decoders(parquet, builder.stored_names, self.file.name)
            for batch in self._read_row_groups(parquet, stream, row_groups, builder):
                yield decode_columns(batch, decoders)

    def _read_row_groups(
        self, parquet: Any, stream: BinaryIO, row_groups: Sequence[RowGroup], builder: BatchBuilder
    ) -> Iterator[Batch]:
        partition_types = json.loads((parquet.metadata.metadata or {}).get(PARTITION_TYPES_KEY.encode(), "{}"))
        if not any(group.row_count for group in row_groups):
            yield builder.create_empty_batch(RowNumberProvenance(self.file.name, 1, partition_types))
            return
        names, limit = builder.stored_names, self.request.limit
        batch_rows = self._choose_batch_rows(parquet, stream, row_groups, names)
        columns = None if len(names) == len(parquet.schema_arrow) else names
        # A batch must not span a skipped row group, because its provenance has only its first row number.
        for consecutive_groups in group_consecutive_row_groups(row_groups):
            row_number = consecutive_groups[0].first_row_number
            indices = [group.index for group in consecutive_groups]
            for record_batch in parquet.iter_batches(batch_rows, indices, columns, use_threads=False):
                provenance = RowNumberProvenance(self.file.name, row_number, partition_types)
                yield builder.create_batch(record_batch, provenance)
                row_number += record_batch.num_rows
                if limit is not None and row_number > limit:
                    return

    def _choose_batch_rows(
        self, parquet: Any, stream: BinaryIO, row_groups: Sequence[RowGroup], names: Sequence[str]
    ) -> int:
        """Return a row count per batch that bounds both the encoded and the decoded size of the columns `names`."""
        block_bytes = self.request.partitioning.block_bytes
        row_count = sum(group.row_count for group in row_groups)
        encoded_bytes = sum(group.size_bytes for group in row_groups)
        open_with_dictionaries = partial(_open_parquet, self.file, "us", metadata=parquet.metadata, open_stream=stream)
        decoded_row_bytes = max(
            estimate_row_bytes(parquet, group.index, set(names), open_with_dictionaries) for group in row_groups
        )
        batch_rows = min(
            _MAX_BATCH_ROWS,
            self.request.limit or _MAX_BATCH_ROWS,
            row_count * block_bytes // max(1, encoded_bytes),
            _MAX_DECODED_BLOCKS * block_bytes // max(1, decoded_row_bytes),
        )
        return max(1, batch_rows)
