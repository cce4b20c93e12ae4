"""JSON Lines: one object per line."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from connectors.batch.batch import Batch
from connectors.formats.base import Encoder, ReadOptions, ReadRequest
from connectors.formats.json.records import (
    encode_json_objects,
    normalize_line_ends,
    parse_json_objects,
    parse_valid_records,
)
from connectors.formats.line_writer import LineEncoder
from connectors.formats.text_blocks import TextBlock, find_last_line_end, plan_text_partitions
from connectors.formats.text_encoding import TextFile, is_default_encoding, is_utf8
from connectors.interfaces import Partition
from connectors.storage.file import StoredFile
from connectors.types import arrays

_RECORD = re.compile(rb"[^ \t\r\n][^\r\n]*")


def plan_partitions(file: StoredFile, request: ReadRequest) -> Iterator[Partition]:
    text_file = TextFile.from_file(file, request.options.encoding)
    if request.options.records_path:
        from connectors.formats.json.wrapper import plan_wrapped_partitions

        return plan_wrapped_partitions(text_file, request)
    return plan_text_partitions(
        text_file,
        start=0,
        find_boundary=_find_record_boundary,
        record_pattern=_RECORD,
        parse_block=partial(_parse_block, request),
        block_bytes=request.partitioning.block_bytes,
    )


def create_encoder(format_name: str) -> Encoder:
    return LineEncoder(_format_lines)


def find_concatenation_header(content: bytes, options: ReadOptions) -> bytes | None:
    # The brace excludes a byte order mark.
    return b"" if content.startswith(b"{") and is_default_encoding(options.encoding) else None


def _find_record_boundary(data: bytes, starts_at_record: bool) -> int:
    return find_last_line_end(data)


def _parse_block(request: ReadRequest, block: TextBlock, data: bytes) -> Batch:
    if is_utf8(data):
        lines = arrays.split_lines(normalize_line_ends(data))
        with suppress(ValueError):
            return parse_json_objects(lines, block, request)
        # Few files have blank or indented lines, so they are trimmed only after a failure.
        lines = pc.ascii_trim(lines, " \t")
        with suppress(ValueError):
            return parse_json_objects(lines.filter(pc.not_equal(lines, "")), block, request)
    return parse_valid_records(_RECORD.findall(data), block, request)


def _format_lines(batch: Batch) -> tuple[str, pa.Array]:
    return "", encode_json_objects(batch, "\n")
