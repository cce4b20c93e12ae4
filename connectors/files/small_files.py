"""Reads a group of entire files as one partition."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch, combine_small_batches, locate_row
from connectors.errors import RunnerError
from connectors.files.reader import FileReader, find_format
from connectors.formats import FORMATS, detect_format, load_format_module
from connectors.limits import MIB
from connectors.storage.file import StoredFile, read_contents

_MAX_SMALL_FILE_BYTES = MIB
_MAX_SMALL_COMPRESSED_FILE_BYTES = MIB // 16
_COMPRESSION_RATIO = 4
_OPEN_COST_BYTES = 1 << 14
"""Opening a file takes about as long as reading this many bytes."""


def is_small_file(file: StoredFile) -> bool:
    max_bytes = _MAX_SMALL_COMPRESSED_FILE_BYTES if file.compression else _MAX_SMALL_FILE_BYTES
    return 0 <= file.info.size_bytes <= max_bytes


def estimate_read_bytes(file: StoredFile) -> int:
    """Return the cost of reading `file`, in decoded bytes."""
    ratio = 1
    if file.compression:
        ratio = _COMPRESSION_RATIO
    elif format_name := detect_format(file.name):
        ratio = FORMATS[format_name].compression_ratio
    return _OPEN_COST_BYTES + max(0, file.info.size_bytes) * ratio


class FileGroupPartition(Struct, frozen=True):
    """Entire files. Small ones are fetched together, and parsed together if their format allows it."""

    reader: FileReader
    files: Sequence[StoredFile]

    def read(self) -> Iterator[Batch]:
        if len(self.files) == 1:
            return self._read_batches()
        return combine_small_batches(self._read_batches(), self.reader.request.partitioning.block_bytes // 2)

    def _read_batches(self) -> Iterator[Batch]:
        for fetched_files in _prefetch_files(self.files, self.reader.request.partitioning.block_bytes):
            for key, group in groupby(fetched_files, self._get_concatenation_key):
                files = list(group)
                if key and len(files) > 1 and (batches := self._read_concatenated(files, header=key[1])):
                    yield from batches
                else:
                    for file in files:
                        yield from self.reader.read_batches(file)

    def _get_concatenation_key(self, file: StoredFile) -> tuple[str, bytes] | None:
        """Return the format and the header of `file`, or None if it must be parsed separately."""
        options = self.reader.request.options
        has_path_columns = options.filename_column or "=" in file.name
        if not file.data or file.compression or has_path_columns:
            return None
        format_name = find_format(file, options)
        if not format_name or not FORMATS[format_name].supports_concatenation:
            return None
        header = load_format_module(format_name).find_concatenation_header(file.data, options)
        return None if header is None else (format_name, header)

    def _read_concatenated(self, files: list[StoredFile], header: bytes) -> list[Batch]:
        """Parse `files` as one file, to avoid the fixed cost of a batch for each.

        Return no batches after an error, a warning or a rejected record, whose location needs a separate read.
        """
        chunks = [header]
        for file in files:
            content = file.data or b""
            chunks.append(content[len(header) :])
            if not content.endswith(b"\n"):
                chunks.append(b"\n")
        try:
            batches = list(self.reader.read_batches(files[0].with_content(b"".join(chunks))))
        except RunnerError:
            return []
        if any(batch.rejected_records or batch.warnings for batch in batches):
            return []
        provenance, start = _FileGroupProvenance(self.reader, files), 0
        for index, batch in enumerate(batches):
            batches[index] = replace(batch, provenance=provenance, row_indices=pa.arange(start, start + len(batch)))
            start += len(batch)
        return batches


def _prefetch_files(files: Sequence[StoredFile], block_bytes: int) -> Iterator[list[StoredFile]]:
    """Yield `files` in groups of about `block_bytes`, with the content of the small ones fetched."""
    group_size = max(1, len(files) * block_bytes // sum(map(estimate_read_bytes, files)))
    for start in range(0, len(files), group_size):
        group = files[start : start + group_size]
        contents = iter(read_contents([file for file in group if is_small_file(file)]))
        yield [file.with_verified_content(next(contents)) if is_small_file(file) else file for file in group]


class _FileGroupProvenance(Struct, frozen=True):
    """The provenance of files that were parsed as one. It locates a row by reading them again separately."""

    reader: FileReader
    files: Sequence[StoredFile]

    @property
    def name(self) -> str:
        return self.files[0].name

    def format_location(self, row: int) -> str:
        return locate_row((batch for file in self.files for batch in self.reader.read_batches(file)), row) or self.name
