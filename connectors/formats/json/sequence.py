"""Reads a sequence of top-level JSON objects: one object, one on each line, or several of many lines each."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from connectors.batch.batch import Batch
from connectors.errors import RunnerError
from connectors.formats.base import ReadRequest
from connectors.formats.json.grammar import SPACE, VALUE, describe_syntax_error, skip_space
from connectors.formats.json.records import (
    describe_markup,
    normalize_line_ends,
    parse_json_objects,
    parse_valid_records,
)
from connectors.formats.text_blocks import TextBlock, count_line_breaks, plan_text_partitions
from connectors.formats.text_encoding import TextFile, is_utf8
from connectors.interfaces import Partition
from connectors.types import arrays, json_text

_BOUNDARY = rb"\}[ \t]*+[\r\n]%b(?=\{)" % SPACE
"""In valid JSON it matches only between top-level objects: a string has no line break, and nested values a comma."""
_FIRST_BOUNDARY = re.compile(_BOUNDARY)
_LAST_BOUNDARY = re.compile(rb"(?s:.*)" + _BOUNDARY)
_HINT = 'Correct the file. If it has one object on each line, set "format: jsonl", with which "rejects" skips a line.'


def has_several_objects(prefix: bytes) -> bool:
    """Return whether a second top-level object starts on a new line of `prefix`."""
    return _FIRST_BOUNDARY.search(prefix) is not None


def plan_partitions(text_file: TextFile, request: ReadRequest) -> Iterator[Partition]:
    return plan_text_partitions(
        text_file,
        start=0,
        find_boundary=_find_record_boundary,
        record_pattern=VALUE,
        parse_block=partial(_parse_block, request),
        block_bytes=request.partitioning.block_bytes,
    )


def _find_record_boundary(data: bytes, starts_at_record: bool) -> int:
    if match := _LAST_BOUNDARY.match(data):
        return match.end()
    return max((match.end() for match in _match_objects(data)), default=0) if starts_at_record else 0


def _match_objects(data: bytes) -> Iterator[re.Match[bytes]]:
    """Yield the consecutive objects at the start of `data`."""
    offset = skip_space(data)
    while data.startswith(b"{", offset) and (match := VALUE.match(data, offset)):
        yield match
        offset = skip_space(data, match.end())


def _parse_block(request: ReadRequest, block: TextBlock, data: bytes) -> Batch:
    if is_utf8(data):
        normalized = normalize_line_ends(data)
        with suppress(ValueError):
            return parse_json_objects(arrays.split_lines(normalized), block, request)
        with suppress(ValueError):
            objects = json_text.split_values(normalized, allows_nan=request.options.allows_nan)
            return parse_json_objects(objects, block, request)
    matches = list(_match_objects(data))
    end = skip_space(data, matches[-1].end() if matches else 0)
    if end < len(data):
        message = describe_syntax_error(data[end:], "object", _HINT)
        if cause := describe_markup(data[end:]):
            message = f"the line is not valid JSON: {cause}. Remove it."
        elif not data.startswith(b"{", end):
            message = f"expected a JSON object, or one array of objects. {_HINT}"
        line_number = block.find_first_line_number() + count_line_breaks(data[:end])
        raise RunnerError(message, location=f"{block.name}:{line_number}")
    return parse_valid_records([match[0] for match in matches], block, request)
