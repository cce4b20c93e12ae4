"""Explains why a CSV record is invalid, and names the setting that reads it."""

import re

import stringzilla as sz

from connectors.formats.base import ReadOptions
from connectors.formats.csv.grammar import get_grammar
from connectors.formats.csv.sniffer import CsvLayout
from connectors.formats.table_layout import REPEATED_HEADER, UNNAMED_VALUE, is_repeated_header
from connectors.formats.table_rows import is_value
from connectors.formats.text_blocks import REJECTS_HINT, count_line_breaks
from connectors.formats.text_encoding import NOT_UTF8, is_utf8

NULL_MARKER_FOUND = (
    r"""a cell is \N, which MySQL and PostgreSQL write for null. Set 'escape: "\\"' on the source to read it as null """
    'and to decode other escapes, or "escape: none" to keep it as text.'
)
_ROWS_MERGED = (
    'the quotes here enclose what look like several rows. Set "quote: none" on the source if quotes are text, or '
    r"""'quote: "\""' if they enclose one cell."""
)
_NULL_MARKER = b"\\N"


def may_have_null_marker(data: bytes, layout: CsvLayout, options: ReadOptions) -> bool:
    """Return whether `data` seems to have a cell that is null in an escaped file, and `options` leave that open."""
    if options.escape is not None or options.is_copied or _NULL_MARKER.decode() in options.null_values:
        return False
    has_sequence = b"\\" in data and sz.find(data, _NULL_MARKER) >= 0
    return has_sequence and layout.grammar.null_marker_pattern.search(data) is not None


def may_have_merged_rows(data: bytes, row_count: int, layout: CsvLayout, options: ReadOptions) -> bool:
    """Return whether quoted cells in the `row_count` TSV records of `data` contain both tabs and line breaks."""
    if layout.grammar.delimiter != b"\t" or options.quote is not None or b'"' not in data:
        return False
    return sz.count(data, b"\t") > row_count * (layout.field_count - 1) and count_line_breaks(data) >= row_count


def find_file_error(record: bytes, normalized: bytes, layout: CsvLayout, options: ReadOptions) -> str | None:
    """Return the reason why `record` makes the other records unreliable too, so that it cannot be rejected."""
    grammar = layout.grammar
    if b"\n" in normalized or b"\r" in normalized:
        if not grammar.has_valid_quoting(normalized):
            advice = _suggest_dialect(record, layout, options)
            return f"a quote is not closed, so the following record boundaries are unknown. {advice}Close the quote."
        if may_have_merged_rows(normalized, 1, layout, options) and _are_lines_rows(normalized, layout):
            return _ROWS_MERGED
    if grammar.delimiter == b"\t" and may_have_null_marker(record, layout, options):
        return NULL_MARKER_FOUND if _NULL_MARKER in grammar.split_cells(record) else None
    return None


def find_record_error(record: bytes, normalized: bytes, layout: CsvLayout, options: ReadOptions) -> str | None:
    """Return the reason why `record` is invalid. `normalized` is the result of `CsvGrammar.normalize` for it."""
    grammar, column_count = layout.grammar, len(layout.header.names)
    if not is_utf8(record):
        return NOT_UTF8
    if not grammar.has_valid_quoting(normalized):
        advice = _suggest_dialect(record, layout, options)
        return (
            f"a quote is not closed, or text follows a closing quote. {advice}Double a quote in a cell, {REJECTS_HINT}"
        )
    cells = grammar.decode_cells(record)
    if is_repeated_header(cells, layout.header) and not _is_marked_as_data(record, layout):
        return REPEATED_HEADER
    has_unnamed_value = any(map(str.strip, cells[column_count:]))
    if len(cells) == layout.field_count or (options.pads_rows and not has_unnamed_value):
        return UNNAMED_VALUE if has_unnamed_value else None
    advice = _suggest_dialect(record, layout, options)
    if not has_unnamed_value or (options.header is False and not options.pads_rows):
        advice += 'Set "pad_rows: true" on the source if only empty fields at the end of a row are missing or extra. '
    elif not advice and column_count == 1 and grammar.delimiter != b"\t":
        advice = 'Set "delimiter: tab" on the source if the file has one column. '
    elif not advice and options.header is False:
        advice = 'If this row is valid, list a name for each of its columns under "header". '
    return (
        f"{layout.field_count} fields expected, {len(cells)} found. {advice}"
        f'{"Otherwise correct" if advice else "Correct"} the record, check "delimiter", {REJECTS_HINT}'
    )


def _is_marked_as_data(record: bytes, layout: CsvLayout) -> bool:
    """Return whether `record` is the header with quotes added to its first cell, as a sink writes such a data row."""
    first_cell, delimiter, remainder = layout.header_line.partition(layout.grammar.delimiter)
    return record == b'"%b"%b%b' % (first_cell, delimiter, remainder)


def _are_lines_rows(record: bytes, layout: CsvLayout) -> bool:
    """Return whether each line of the TSV `record` would be a row of the table if its quotes were text."""
    first_row, *other_rows = (line.split(b"\t") for line in record.splitlines() if line)
    if b'""' in record or any(len(row) != layout.field_count for row in (first_row, *other_rows)):
        return False
    first_cells = [row[0].decode(errors="replace") for row in other_rows]
    # A tab at the start of a line is more likely the indentation of text.
    return any(map(is_value if is_value(first_row[0].decode(errors="replace")) else str.strip, first_cells))


def _suggest_dialect(record: bytes, layout: CsvLayout, options: ReadOptions) -> str:
    """Return a sentence that names an `escape` or a `quote` with which `record` is valid, or the empty string."""
    grammar = layout.grammar

    def count_fields(quote: bytes) -> int:
        """Return the field count of the first record with another `quote`, or 0 if its quoting is invalid."""
        other = get_grammar(grammar.delimiter, grammar.has_space_after_delimiter, quote, grammar.escape)
        match = other.record_pattern.match(record)
        return len(other.split_cells(match[0])) if match and other.has_valid_quoting(other.normalize(match[0])) else 0

    has_escape = re.search(rb"\\(?:[%b]|\Z)" % re.escape(grammar.delimiter + grammar.quote), record)
    if options.escape is None and has_escape:
        return r"""Set 'escape: "\\"' on the source if a backslash escapes the next character. """
    if options.quote is not None:
        return ""
    valid_counts = range(1 if options.pads_rows else layout.field_count, layout.field_count + 1)
    has_single_quote = any(cell.lstrip().startswith(b"'") for cell in record.split(grammar.delimiter))
    if has_single_quote and count_fields(b"'") in valid_counts:
        return """Set 'quote: "'"' on the source if single quotes enclose cells. """
    is_standard_csv = grammar.delimiter != b"\t" and grammar.has_valid_quoting(grammar.normalize(record))
    if not is_standard_csv and count_fields(b"") in valid_counts:
        return 'Set "quote: none" on the source if quotes are text throughout the file. '
    return ""
