"""Plain text: one `{path, content}` row per file."""

from collections.abc import Iterator

import pyarrow as pa
from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.batch.provenance import RejectedRecord
from connectors.errors import RunnerError
from connectors.formats.base import ReadRequest
from connectors.formats.text_encoding import NOT_UTF8, TextFile, is_utf8
from connectors.interfaces import InMemoryPartition, Partition
from connectors.limits import MAX_RECORD_BYTES, RECORD_TOO_LARGE
from connectors.storage.file import StoredFile
from connectors.types.column import Column


def plan_partitions(file: StoredFile, request: ReadRequest) -> Iterator[Partition]:
    content = TextFile.from_file(file, request.options.encoding).read_prefix(MAX_RECORD_BYTES + 1)
    paths, contents, rejected_records = [file.name], [content], []
    if reason := _find_content_error(content):
        if not request.options.collects_rejects:
            raise RunnerError(reason, location=file.name)
        paths, contents = [], []
        rejected_records.append(RejectedRecord(file.name, reason, content[:1024].decode(errors="backslashreplace")))
    columns = {"path": Column(pa.array(paths, pa.string())), "content": Column(pa.array(contents, pa.string()))}
    batch = Batch(columns, pa.arange(0, len(paths)), _DocumentProvenance(file.name), rejected_records=rejected_records)
    yield InMemoryPartition([batch])


def _find_content_error(content: bytes) -> str | None:
    if len(content) > MAX_RECORD_BYTES:
        return RECORD_TOO_LARGE
    return None if is_utf8(content) else NOT_UTF8


class _DocumentProvenance(Struct, frozen=True):
    name: str

    def format_location(self, row: int) -> str:
        return self.name
