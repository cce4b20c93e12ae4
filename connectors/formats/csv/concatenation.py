"""Decides whether a small CSV file gives the same rows when it is parsed together with others."""

import re
from functools import lru_cache
from itertools import islice

from connectors.errors import RunnerError
from connectors.formats.base import ReadOptions
from connectors.formats.csv.dialect import create_grammar
from connectors.formats.csv.footer import locate_footer, may_have_footer
from connectors.formats.csv.grammar import CsvGrammar
from connectors.formats.csv.sniffer import Sniffer
from connectors.formats.table_rows import classify_cell
from connectors.formats.text_encoding import is_default_encoding

_UNAMBIGUOUS_HEADER = re.compile(rb"\w[\w. -]*([,;\t|])\w[\w. -]*(?:\1\w[\w. -]*)*\r?\n")


def find_concatenation_header(content: bytes, options: ReadOptions) -> bytes | None:
    header = _UNAMBIGUOUS_HEADER.match(content)
    grammar = _find_grammar(header[1], options) if header else None
    if not header or not grammar or not grammar.has_valid_quoting(content):
        return None
    if grammar.delimiter == b";" and not options.has_explicit_number_format and b"." in content:
        return None  # The meaning of the point is detected for each file.
    header_line = header[0]
    is_plain = (
        _has_only_names(header_line, grammar.delimiter)
        and not _may_have_second_header(content, len(header_line), grammar)
        and not may_have_footer(content, grammar, header_line.count(grammar.delimiter) + 1, options)
    )
    return header_line if is_plain or _has_plain_layout(content, options) else None


@lru_cache(maxsize=64)
def _find_grammar(header_delimiter: bytes, options: ReadOptions) -> CsvGrammar | None:
    """Return the grammar of a file, or None if `options` require each file to be read separately."""
    has_fixed_skips = options.skip_rows or options.skip_footer not in (None, 0, "auto")
    if not options.has_header_row or has_fixed_skips or options.escape or not is_default_encoding(options.encoding):
        return None
    return create_grammar(options.delimiter.encode() if options.delimiter else header_delimiter, options)


@lru_cache(maxsize=64)
def _has_only_names(header_line: bytes, delimiter: bytes) -> bool:
    return all(classify_cell(name.decode()) == "text" for name in header_line.split(delimiter))


def _may_have_second_header(content: bytes, start: int, grammar: CsvGrammar) -> bool:
    """Return whether the first record from `start` has only text, and the second has something else."""
    if grammar.number_cell_pattern.match(content, start):
        return False
    records = islice(grammar.record_pattern.finditer(content, start), 2)
    are_text = (all(classify_cell(cell) == "text" for cell in grammar.decode_cells(record[0])) for record in records)
    return next(are_text, False) and not next(are_text, True)


def _has_plain_layout(content: bytes, options: ReadOptions) -> bool:
    """Return whether the detection of the header and the footer neither skips a line nor reports anything."""
    try:
        layout = Sniffer("", content, is_entire_file=True, options=options).detect_layout()
        records = content[layout.data_offset :]
        _, footer = locate_footer(records, layout, options, "", line_number=1, is_entire_table=True)
    except RunnerError:
        return False
    return not layout.warnings and not footer.warnings
