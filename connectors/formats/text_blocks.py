"""Splits a text file into blocks at record boundaries, and computes line numbers when an error message needs them."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

import stringzilla as sz
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.batch.provenance import RejectedRecord
from connectors.errors import RunnerError
from connectors.formats.base import ReadRequest
from connectors.formats.text_encoding import TextFile
from connectors.interfaces import Partition
from connectors.limits import MAX_RECORD_BYTES, MIB, RECORD_TOO_LARGE

REJECTS_HINT = 'or set "rejects" to write such records to a separate file.'
_BOUNDARY_PROBE_BYTES = 1 << 14
_LINE_COUNT_RANGE_BYTES = 4 * MIB
_LOCATION_SAMPLE_BYTES = 1024

type BoundaryFinder = Callable[[bytes, bool], int]
"""Returns the offset after the last complete record in the bytes, or 0. The flag is whether they start at a record."""


def count_line_breaks(data: bytes) -> int:
    return int(sz.count(data, b"\n") + sz.count(data, b"\r") - sz.count(data, b"\r\n"))


def find_last_line_end(data: bytes, end: int | None = None) -> int:
    """Return the offset after the last line break before `end`, or 0. A final CR is ignored: an LF may follow it."""
    end = len(data) if end is None else end
    return data.rfind(b"\n", 0, end) + 1 or data.rfind(b"\r", 0, min(end, len(data) - 1)) + 1


class TextBlock(Struct, frozen=True, dict=True):
    """A byte range of complete records. As the provenance of a batch, it numbers the matches of `record_pattern`."""

    text_file: TextFile
    start: int
    end: int
    record_pattern: re.Pattern[bytes]
    first_line_number: int | None = None
    is_last: bool = False
    data: bytes | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # Omit `data`: it is needed only for an error location, and can be read again.
        fields = (self.text_file, self.start, self.end, self.record_pattern, self.first_line_number, self.is_last)
        return TextBlock, fields

    @property
    def name(self) -> str:
        return self.text_file.file.name

    def find_first_line_number(self) -> int:
        if self.first_line_number is not None:
            return self.first_line_number
        return 1 + sum(
            _count_range_line_breaks(self.text_file, start, min(self.start, start + _LINE_COUNT_RANGE_BYTES))
            for start in range(0, self.start, _LINE_COUNT_RANGE_BYTES)
        )

    @cached_property
    def _line_numbers(self) -> list[int]:
        data = self.text_file.read_range(self.start, self.end) if self.data is None else self.data
        line_numbers, offset = [self.find_first_line_number()], 0
        for match in self.record_pattern.finditer(data):
            line_numbers.append(line_numbers[-1] + count_line_breaks(data[offset : match.start()]))
            offset = match.start()
        return line_numbers[1:] or line_numbers

    def format_location(self, row: int) -> str:
        return f"{self.name}:{self._line_numbers[min(row, len(self._line_numbers) - 1)]}"

    def reject_record(self, row: int, reason: str, record: bytes, request: ReadRequest) -> RejectedRecord:
        """Return `record` as a rejected record, or raise `reason` if `request` does not collect rejects."""
        if not request.options.collects_rejects:
            raise RunnerError(reason, location=self.format_location(row))
        return RejectedRecord(self.format_location(row), reason, record.decode(errors="backslashreplace"))


@lru_cache(maxsize=4096)
def _count_range_line_breaks(text_file: TextFile, start: int, end: int) -> int:
    if start == 0:
        return count_line_breaks(text_file.read_range(0, end))
    data = text_file.read_range(start - 1, end)  # The preceding byte may be the CR of a CRLF.
    return count_line_breaks(data) - count_line_breaks(data[:1])


class _TextPartition(Struct, frozen=True):
    blocks: Sequence[tuple[TextBlock, bytes | None]]
    """Each block with its data, if that has been read. A pickled `TextBlock` omits it."""
    parse_block: Callable[[TextBlock, bytes], Batch]

    def read(self) -> Iterator[Batch]:
        for block, buffered_data in self.blocks:
            data = block.text_file.read_range(block.start, block.end) if buffered_data is None else buffered_data
            yield self.parse_block(replace(block, data=data), data)


def plan_text_partitions(
    text_file: TextFile,
    *,
    start: int,
    find_boundary: BoundaryFinder,
    record_pattern: re.Pattern[bytes],
    parse_block: Callable[[TextBlock, bytes], Batch],
    block_bytes: int,
) -> Iterator[Partition]:
    """Return partitions of the text from offset `start`."""
    blocks = plan_text_blocks(
        text_file, start=start, find_boundary=find_boundary, record_pattern=record_pattern, block_bytes=block_bytes
    )
    return group_text_blocks(blocks, parse_block)


def plan_text_blocks(
    text_file: TextFile,
    *,
    start: int,
    find_boundary: BoundaryFinder,
    record_pattern: re.Pattern[bytes],
    block_bytes: int,
) -> Iterator[TextBlock]:
    """Return one or more consecutive blocks of the text from offset `start`."""
    template = TextBlock(text_file, start, start, record_pattern)
    if text_file.content_offset is None:
        return _stream_blocks(template, find_boundary, block_bytes)
    content_bytes = text_file.file.info.size_bytes - text_file.content_offset
    return _plan_range_blocks(template, find_boundary, block_bytes, content_bytes)


def group_text_blocks(
    blocks: Iterator[TextBlock], parse_block: Callable[[TextBlock, bytes], Batch], block_scale: int = 1
) -> Iterator[Partition]:
    """Yield partitions of `blocks`, which are `block_scale` times as large as usual."""
    for first_block in blocks:
        block_count = (4 if first_block.data is None else 2) // block_scale
        group = [first_block, *islice(blocks, max(0, block_count - 1))]
        yield _TextPartition([(block, block.data) for block in group], parse_block)


def _plan_range_blocks(
    template: TextBlock, find_boundary: BoundaryFinder, block_bytes: int, content_bytes: int
) -> Iterator[TextBlock]:
    """Yield blocks without data. Only the end of each is read, if that is enough to find a record boundary."""
    text_file, start, window_bytes = template.text_file, template.start, block_bytes
    while (window_end := start + window_bytes) <= content_bytes:
        probe_start = max(start, window_end - _BOUNDARY_PROBE_BYTES)
        if boundary := find_boundary(text_file.read_range(probe_start, window_end), probe_start == start):
            end = probe_start + boundary
        else:
            end = start + find_boundary(text_file.read_range(start, window_end), True)
        if end > start:
            yield replace(template, start=start, end=end)
            start, window_bytes = end, block_bytes
        else:
            window_bytes = _widen_window(window_bytes, replace(template, start=start))
    yield replace(template, start=start, end=content_bytes, is_last=True)


def _stream_blocks(template: TextBlock, find_boundary: BoundaryFinder, block_bytes: int) -> Iterator[TextBlock]:
    """Yield blocks with their data, reading the file sequentially."""
    with template.text_file.open() as read:
        start, buffer, window_bytes = template.start, b"", block_bytes
        while len(buffer) < start and (chunk := read(start)):
            buffer += chunk
        line_number, buffer = 1 + count_line_breaks(buffer[:start]), buffer[start:]

        def create_block(data: bytes) -> TextBlock:
            return replace(template, start=start, end=start + len(data), first_line_number=line_number, data=data)

        while True:
            while len(buffer) < window_bytes and (chunk := read(window_bytes - len(buffer))):
                buffer += chunk
            if len(buffer) < window_bytes:
                break
            if boundary := find_boundary(buffer[:window_bytes], True):
                data, buffer = buffer[:boundary], buffer[boundary:]
                yield create_block(data)
                start += boundary
                line_number += count_line_breaks(data)
                window_bytes = block_bytes
            else:
                window_bytes = _widen_window(window_bytes, create_block(buffer[:_LOCATION_SAMPLE_BYTES]))
        yield replace(create_block(buffer), is_last=True)


def _widen_window(window_bytes: int, block: TextBlock) -> int:
    """Return a larger window for the record at the start of `block`, or raise if that record exceeds the limit."""
    if window_bytes > MAX_RECORD_BYTES:
        location = replace(block, end=block.start + _LOCATION_SAMPLE_BYTES).format_location(0)
        raise RunnerError(RECORD_TOO_LARGE, location=location)
    return min(window_bytes * 4, MAX_RECORD_BYTES + 1)
