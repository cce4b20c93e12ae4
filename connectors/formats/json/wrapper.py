"""Reads the array that `records_path` selects in a JSON document, such as an API response or GeoJSON."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch, combine_small_batches
from connectors.errors import RunnerError
from connectors.formats.base import ReadRequest
from connectors.formats.json.array import parse_block
from connectors.formats.json.grammar import SPACE, VALUE
from connectors.formats.json.records import find_syntax_error, get_json_type_name
from connectors.formats.json.records_path import JsonPath, format_records_path
from connectors.formats.json.scanner import JsonScanner, Span
from connectors.formats.text_blocks import TextBlock
from connectors.formats.text_encoding import TextFile, is_utf8
from connectors.interfaces import Partition
from connectors.limits import MAX_DEPTH, MIB, TOO_DEEP
from connectors.types.json_text import is_well_formed

_ARRAY_OF_OBJECTS = re.compile(rb"\[%b\{" % SPACE)
_EMPTY_ARRAY = re.compile(rb"\[\s*\]")
_RECORDS_KEYS = {"data", "items", "results", "records", "rows", "features", "value", "hits", "entries"}
"""The keys under which an empty array is taken for an empty page of records."""
_MAX_LISTED_PATHS = 16
_MAX_PARTITION_BLOCKS = 1024


def plan_wrapped_partitions(text_file: TextFile, request: ReadRequest) -> Iterator[Partition]:
    """Yield the partitions of the array at `records_path` in each top-level value, and validate all other text."""
    blocks: list[tuple[TextBlock, bytes | None]] = []
    size_bytes = 0
    for span in _iter_record_spans(text_file, request):
        if size_bytes >= request.partitioning.partition_bytes // 2 or len(blocks) == _MAX_PARTITION_BLOCKS:
            yield _ItemsPartition(blocks, request)
            blocks, size_bytes = [], 0
        block = TextBlock(text_file, span.offset, span.offset + len(span.data), VALUE, span.line_number)
        blocks.append((block, span.data if text_file.content_offset is None else None))
        size_bytes += len(span.data)
    yield _ItemsPartition(blocks, request)


def validate_not_wrapper(text_file: TextFile) -> None:
    """Raise `RunnerError` if the file is one object that contains an array of objects."""
    if paths := _find_array_paths(text_file, requires_single_value=True):
        raise RunnerError(
            f"the file is one JSON object, with {_describe_arrays(paths)}. "
            f'Set "records_path: {format_records_path(paths[0])}" to read the items of an array as rows, '
            'or "records_path: $" to read the object as one row.',
            location=text_file.file.name,
        )


class _ItemsPartition(Struct, frozen=True):
    blocks: Sequence[tuple[TextBlock, bytes | None]]
    """Each block with its data, unless that can be read from its offset."""
    request: ReadRequest

    def read(self) -> Iterator[Batch]:
        return combine_small_batches(self._parse_blocks(), self.request.partitioning.block_bytes // 8)

    def _parse_blocks(self) -> Iterator[Batch]:
        for block, buffered_data in self.blocks:
            data = block.text_file.read_range(block.start, block.end) if buffered_data is None else buffered_data
            yield parse_block(self.request, replace(block, data=data), data)


def _iter_record_spans(text_file: TextFile, request: ReadRequest) -> Iterator[Span]:
    with text_file.open() as read:
        scanner = JsonScanner(read, text_file.file.name, request.partitioning.block_bytes)
        selector = _ArraySelector(scanner, text_file, request.options.records_path or (), request.options.allows_nan)
        yield from selector.select_array(0)
        while scanner.peek_byte():
            if scanner.peek_byte() not in b"[{":
                raise scanner.create_syntax_error()
            yield from selector.select_array(0)


class _ArraySelector(Struct, frozen=True):
    scanner: JsonScanner
    text_file: TextFile
    path: JsonPath
    allows_nan: bool

    def select_array(self, depth: int) -> Iterator[Span]:
        """Consume the value at the first `depth` steps of `path`, and yield the items of the array at `path`."""
        first_byte = self.scanner.peek_byte()
        expected_byte = b"{" if depth < len(self.path) and isinstance(self.path[depth], str) else b"["
        if first_byte != expected_byte:
            error = self._create_path_error(
                depth, f"is {get_json_type_name(first_byte)}, not {get_json_type_name(expected_byte)}"
            )
            self._skip_value(depth)
            raise error
        if depth == len(self.path):
            yield from self.scanner.iter_item_spans()
            return
        is_found = False
        steps = (
            self.scanner.iter_keys() if first_byte == b"{" else (i for i, _ in enumerate(self.scanner.iter_elements()))
        )
        for step in steps:
            if step != self.path[depth]:
                self._skip_value(depth + 1)
            elif is_found:
                raise self.scanner.create_error(f'the key "{step}" appears twice in one object. Remove one.')
            else:
                is_found = True
                yield from self.select_array(depth + 1)
        if not is_found:
            raise self._create_path_error(depth + 1, "does not exist")

    def _skip_value(self, depth: int) -> None:
        """Consume and validate the next value."""
        for span in _iter_value_spans(self.scanner, depth):
            if is_utf8(span.data) and is_well_formed(span.data):  # The full check takes several times as long.
                continue
            if cause := find_syntax_error(
                span.data, allows_nan=self.allows_nan, subject='a value outside "records_path"'
            ):
                raise self.scanner.create_error(cause, span.line_number)

    def _create_path_error(self, depth: int, problem: str) -> RunnerError:
        subject = format_records_path(self.path[:depth]) if depth else "the top-level value"
        paths = _find_array_paths(self.text_file, requires_single_value=False)
        hint = 'Correct it, or set "records_path: $" to read the top-level value itself.'
        if paths and self.path not in paths:
            hint = f'The file has {_describe_arrays(paths)}. Set "records_path: {format_records_path(paths[0])}".'
        error = self.scanner.create_error(f'"records_path" selects no array: {subject} {problem}. {hint}')
        error.config_path = ("records_path",)
        return error


def _iter_value_spans(scanner: JsonScanner, depth: int) -> Iterator[Span]:
    """Consume the next value, and yield JSON values of bounded size that are all valid exactly if it is."""
    if depth > MAX_DEPTH:
        raise scanner.create_error(TOO_DEEP)
    if span := scanner.try_read_value():
        yield span
    elif scanner.peek_byte() == b"{":
        for _ in scanner.iter_keys():
            yield from _iter_value_spans(scanner, depth + 1)
    else:
        for _ in scanner.iter_elements():
            if (items := scanner.read_leading_items()).data:
                yield items._replace(data=b"[%b]" % items.data[:-1])
            yield from _iter_value_spans(scanner, depth + 1)


def _find_array_paths(text_file: TextFile, *, requires_single_value: bool) -> list[JsonPath]:
    """Return the paths of the first arrays of objects in the first top-level value."""
    with text_file.open() as read:
        scanner = JsonScanner(read, text_file.file.name, MIB)
        all_paths = _iter_array_paths(scanner, ())
        paths = list(islice(all_paths, _MAX_LISTED_PATHS + 1))
        if requires_single_value:
            for _ in all_paths:
                pass
            if scanner.peek_byte():
                return []
        return paths


def _iter_array_paths(scanner: JsonScanner, path: JsonPath) -> Iterator[JsonPath]:
    """Consume the value at `path`, and yield the paths of the arrays of objects in it that are in no other array."""
    if scanner.peek_byte() == b"{" and len(path) < MAX_DEPTH:
        for key in scanner.iter_keys():
            yield from _iter_array_paths(scanner, (*path, key))
        return
    window = scanner.peek_window()
    if _ARRAY_OF_OBJECTS.match(window) or (path and path[-1] in _RECORDS_KEYS and _EMPTY_ARRAY.match(window)):
        yield path
    for _ in _iter_value_spans(scanner, len(path)):
        pass


def _describe_arrays(paths: Sequence[JsonPath]) -> str:
    names = ", ".join(map(format_records_path, paths[:_MAX_LISTED_PATHS]))
    ellipsis = ", ..." if len(paths) > _MAX_LISTED_PATHS else ""
    return f"{'an array' if len(paths) == 1 else 'arrays'} of objects at {names}{ellipsis}"
