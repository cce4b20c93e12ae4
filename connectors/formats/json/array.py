"""Reads a JSON array of objects in blocks."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import pyarrow as pa

from connectors.batch.batch import Batch
from connectors.errors import RunnerError
from connectors.formats.base import ReadRequest
from connectors.formats.json.grammar import (
    VALUE,
    describe_syntax_error,
    find_item_boundary,
    find_last_item_boundary,
    skip_space,
)
from connectors.formats.json.records import parse_json_objects, parse_valid_records
from connectors.formats.text_blocks import TextBlock, count_line_breaks, plan_text_partitions
from connectors.formats.text_encoding import TextFile, is_utf8
from connectors.interfaces import Partition
from connectors.types import json_text


def plan_partitions(text_file: TextFile, start: int, request: ReadRequest) -> Iterator[Partition]:
    """Yield the partitions of a top-level array. `start` is the offset after its opening bracket."""
    return plan_text_partitions(
        text_file,
        start=start,
        find_boundary=_find_record_boundary,
        record_pattern=VALUE,
        parse_block=partial(parse_block, request),
        block_bytes=request.partitioning.block_bytes,
    )


def parse_block(request: ReadRequest, block: TextBlock, data: bytes) -> Batch:
    """Parse the items in `data`. It ends with a comma or the closing bracket, or else at the end of the file."""
    body = data if block.is_last else data[:-1] + b"]"
    array = b"[" + body
    if is_utf8(data) and json_text.is_well_formed(array, allows_nan=request.options.allows_nan):
        with suppress(ValueError, RecursionError):
            _, objects = json_text.extract_items(json_text.strip_line_breaks(pa.array([array], pa.string())))
            return parse_json_objects(objects, block, request)
    _validate_array_syntax(block, body)
    return parse_valid_records(VALUE.findall(body), block, request)


def _find_record_boundary(data: bytes, starts_at_record: bool) -> int:
    return find_item_boundary(data, 0, len(data)) if starts_at_record else 0


def _validate_array_syntax(block: TextBlock, body: bytes) -> None:
    """Raise unless `body` consists of comma-separated items and a closing bracket. An item may be invalid JSON."""
    start = skip_space(body, find_last_item_boundary(body, 0, len(body)))
    last_item = VALUE.match(body, start)
    if body[last_item.end() if last_item else start :].strip(b" \t\r\n") != b"]":
        line_number = block.find_first_line_number() + count_line_breaks(body[:start])
        raise RunnerError(describe_syntax_error(body[start:], "array"), location=f"{block.name}:{line_number}")
