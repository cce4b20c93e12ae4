"""Finds the footer of a CSV file, and removes it from the last blocks."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.errors import RunnerError
from connectors.formats.base import ReadOptions
from connectors.formats.csv.grammar import CsvGrammar
from connectors.formats.csv.parser import BlockParser
from connectors.formats.csv.sample import RecordSample, iter_records
from connectors.formats.csv.sniffer import CsvLayout
from connectors.formats.table_layout import SAMPLE_ROW_COUNT, FooterError, TableFooter, find_footer, may_end_footer
from connectors.formats.text_blocks import TextBlock, count_line_breaks, group_text_blocks
from connectors.interfaces import Partition

_TAIL_BYTES = 1 << 18
"""Only the records that start this close to the end of a file are sampled, at any block size."""
_TAIL_BYTES_PER_SKIPPED_LINE = 1 << 10
_LAST_LINE_BYTES = 1 << 14


def plan_partitions_above_footer(
    blocks: Iterator[TextBlock], parser: BlockParser, block_scale: int
) -> Iterator[Partition]:
    """Yield the partitions of `blocks`, without the footer that the options of `parser` skip."""
    options, layout = parser.request.options, parser.layout
    tail: deque[TextBlock] = deque()
    yield from group_text_blocks(_withhold_tail(blocks, tail, _get_tail_bytes(options)), parser, block_scale)
    last_bytes = _read_blocks(tail, tail[-1].end - _LAST_LINE_BYTES)
    if not may_have_footer(last_bytes, layout.grammar, len(layout.header.names), options):
        yield from group_text_blocks(iter(tail), parser, block_scale)
        return
    end, last_parser = _plan_footer(tail, parser)
    kept_blocks = [block for block in tail if block.start < end] or [tail[0]]
    last_block = kept_blocks.pop()
    data = None if last_block.data is None else last_block.data[: end - last_block.start]
    kept_blocks.append(replace(last_block, end=end, data=data, is_last=True))
    yield from group_text_blocks(iter(kept_blocks), last_parser, block_scale)


def may_have_footer(data: bytes, grammar: CsvGrammar, column_count: int, options: ReadOptions) -> bool:
    """Return False if the last line of `data`, which is the end of a file, shows that there is nothing to skip."""
    if isinstance(options.skip_footer, int):
        return options.skip_footer > 0
    data = data[-_LAST_LINE_BYTES:]
    end = len(data.rstrip(b" \t\r\n" + grammar.quote + grammar.delimiter))
    start = max(data.rfind(b"\n", 0, end), data.rfind(b"\r", 0, end)) + 1
    line = data[start:].splitlines()[:1]
    return not end or may_end_footer(grammar.decode_cells(line[0]), column_count)


def locate_footer(
    data: bytes, layout: CsvLayout, options: ReadOptions, file_name: str, *, line_number: int, is_entire_table: bool
) -> tuple[int, TableFooter]:
    """Return the offset and the result of `find_footer` for the records `data`, which start at `line_number`."""
    grammar, min_offset = layout.grammar, len(data) - _get_tail_bytes(options)
    start = grammar.find_record_boundary(data[:min_offset], starts_at_record=True) if min_offset > 0 else 0
    blank_bytes = b" \t" + grammar.quote + grammar.delimiter
    records = (record for record in iter_records(data, start, grammar) if record[1].strip(blank_bytes))
    max_count = SAMPLE_ROW_COUNT + _count_skipped_lines(options)
    matches = deque((record for record in records if record.start() >= min_offset), maxlen=max_count)
    is_entire_table = is_entire_table and min_offset <= 0 and len(matches) < max_count
    sample = RecordSample.from_matches(list(matches), grammar, line_number).drop_blank_rows()
    footer = find_footer(sample.rows, len(layout.header.names), options, file_name, is_entire_table=is_entire_table)
    if _count_skipped_lines(options) and footer.row_count == len(sample.rows) and min_offset > 0:
        raise RunnerError(
            f'"skip_footer" can skip only within the last {_get_tail_bytes(options):,} bytes. Remove the footer.',
            location=file_name,
        )
    for match in sample.matches[len(sample.matches) - footer.row_count :]:
        if count_line_breaks(match[1]) and not grammar.has_valid_quoting(grammar.normalize(match[1])):
            return len(data), TableFooter()  # An unclosed quote may have joined data rows. The parser reports it.
    return sample.matches[-footer.row_count].start() if footer.row_count else len(data), footer


class _LastBlockParser(Struct, frozen=True):
    """Reports on the footer after the last block, because an invalid record before it may be the real cause."""

    parser: BlockParser
    warnings: tuple[str, ...] = ()
    error: RunnerError | None = None

    def __call__(self, block: TextBlock, data: bytes) -> Batch:
        batch = self.parser(block, data)
        if block.is_last and self.error:
            raise self.error
        return replace(batch, warnings=(*batch.warnings, *self.warnings)) if block.is_last else batch


def _plan_footer(tail: Sequence[TextBlock], parser: BlockParser) -> tuple[int, _LastBlockParser]:
    """Return the offset at which the data ends, and the parser of the `tail` blocks."""
    first_block, data = tail[0], _read_blocks(tail, 0)

    def locate(line_number: int) -> tuple[int, TableFooter]:
        options, is_entire_table = parser.request.options, first_block.start == parser.layout.data_offset
        return locate_footer(
            data, parser.layout, options, first_block.name, line_number=line_number, is_entire_table=is_entire_table
        )

    # Computing a line number reads the whole file, so it is done only for a message.
    with suppress(RunnerError):
        offset, footer = locate(1)
        if not footer.warnings:
            return first_block.start + offset, _LastBlockParser(parser)
    first_line_number = first_block.find_first_line_number()
    try:
        offset, footer = locate(first_line_number)
        return first_block.start + offset, _LastBlockParser(parser, footer.warnings)
    except FooterError as error:
        offset = sum(map(len, data.splitlines(keepends=True)[: error.line_number - first_line_number]))
        return first_block.start + offset, _LastBlockParser(parser, error=error)


def _withhold_tail(blocks: Iterator[TextBlock], tail: deque[TextBlock], tail_bytes: int) -> Iterator[TextBlock]:
    """Yield `blocks`, except for those that overlap the last `tail_bytes`, which are left in `tail`."""
    for block in blocks:
        tail.append(block)
        while len(tail) > 1 and block.end - tail[0].end > tail_bytes:
            yield tail.popleft()


def _read_blocks(blocks: Sequence[TextBlock], start: int) -> bytes:
    """Return the data of the consecutive `blocks`, from the file offset `start` if that is within them."""
    if blocks[0].data is None:
        return blocks[0].text_file.read_range(max(start, blocks[0].start), blocks[-1].end)
    return b"".join((block.data or b"")[max(0, start - block.start) :] for block in blocks)


def _count_skipped_lines(options: ReadOptions) -> int:
    return options.skip_footer if isinstance(options.skip_footer, int) else 0


def _get_tail_bytes(options: ReadOptions) -> int:
    if options.skip_footer == 0:
        return 0
    return _TAIL_BYTES + _count_skipped_lines(options) * _TAIL_BYTES_PER_SKIPPED_LINE
