"""CSV and TSV. Cells are read as untyped text; an empty cell is null, and `""` is the empty string."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from connectors.batch.batch import Batch
from connectors.errors import RunnerError
from connectors.formats.base import Encoder, ReadRequest
from connectors.formats.csv.concatenation import find_concatenation_header
from connectors.formats.csv.dialect import DELIMITERS
from connectors.formats.csv.footer import plan_partitions_above_footer
from connectors.formats.csv.parser import WIDE_TABLE_COLUMN_COUNT, BlockParser
from connectors.formats.csv.sniffer import get_default_delimiter, sniff_layout
from connectors.formats.line_writer import LineEncoder
from connectors.formats.text_blocks import plan_text_blocks
from connectors.formats.text_encoding import TextFile
from connectors.interfaces import Partition
from connectors.limits import RECORD_TOO_LARGE
from connectors.storage.file import StoredFile
from connectors.types import arrays
from connectors.types.format import to_text

__all__ = ["create_encoder", "find_concatenation_header", "plan_partitions"]


def plan_partitions(file: StoredFile, request: ReadRequest) -> Iterator[Partition]:
    text_file = TextFile.from_file(file, request.options.encoding)
    layout = sniff_layout(text_file, request.options)
    grammar = layout.grammar
    is_wide = len(request.projection.select_columns(layout.header.names)) > WIDE_TABLE_COLUMN_COUNT
    block_scale = 4 if is_wide else 1  # Each column of a batch has a fixed cost.
    blocks = plan_text_blocks(
        text_file,
        start=layout.data_offset,
        find_boundary=grammar.find_record_boundary,
        record_pattern=grammar.line_pattern if layout.field_count == 1 else grammar.record_pattern,
        block_bytes=request.partitioning.block_bytes * block_scale,
    )
    try:
        yield from plan_partitions_above_footer(blocks, BlockParser(layout, request), block_scale)
    except RunnerError as error:
        if error.message == RECORD_TOO_LARGE and request.options.quote is None:
            error.message += ' Set "quote: none" on the source if quotes are text throughout the file.'
        raise


def create_encoder(format_name: str) -> Encoder:
    return LineEncoder(partial(_format_lines, get_default_delimiter(format_name)))


def _format_lines(delimiter: str, batch: Batch) -> tuple[str, pa.Array]:
    batch = batch.materialize_columns()
    if not batch.columns:
        return "", pa.repeat("\n", len(batch))
    all_delimiters = b"".join(DELIMITERS).decode()
    quoted_delimiters = delimiter if len(batch.columns) > 1 else all_delimiters
    names = _quote_cells(pa.array(list(batch.columns), pa.string()), all_delimiters)
    header = delimiter.join(names.to_pylist()) + "\n"
    cells = batch.map_columns(lambda _, column: _quote_cells(to_text(column), quoted_delimiters))
    segments = [segment for values in cells.values() for segment in (values, delimiter)]
    lines = pc.binary_join_element_wise(*segments[:-1], "\n", "", null_handling="replace")
    # The reader rejects a line that equals the header.
    return header, arrays.transform_selected(lines, pc.equal(lines, header), partial(_quote_first_cell, delimiter))


def _quote_first_cell(delimiter: str, line: str) -> str:
    first_cell, _, remainder = line.partition(delimiter)
    return f'"{first_cell}"{delimiter}{remainder}' if remainder and '"' not in first_cell else line


def _quote_cells(cells: pa.Array, delimiters: str) -> pa.Array:
    """Quote each cell that is the empty string, or contains a quote, a line break or one of `delimiters`."""
    needs_quotes = pc.equal(cells, "")
    if "\t" in delimiters and arrays.contains_any_byte(cells, b"\\"):
        needs_quotes = pc.or_(needs_quotes, pc.equal(cells, "\\N"))  # The reader of TSV takes it for MySQL's null.
    special_characters = "".join(
        character for character in delimiters + '"\r\n' if arrays.contains_any_byte(cells, character.encode())
    )
    if special_characters:
        needs_quotes = pc.or_(needs_quotes, pc.match_substring_regex(cells, f"[{special_characters}]"))
    if not needs_quotes.true_count:
        return cells
    if '"' in special_characters:
        cells = pc.replace_substring(cells, '"', '""')
    quotes = pc.if_else(needs_quotes, '"', "")
    return arrays.join_strings(quotes, cells, quotes)
