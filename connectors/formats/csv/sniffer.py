"""Detects the layout of a CSV file from its first records."""

import re
from collections import Counter
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from connectors.errors import RunnerError
from connectors.formats.base import ReadOptions
from connectors.formats.csv.dialect import QUOTE_ADVICE, DialectDetector, has_literal_quotes
from connectors.formats.csv.grammar import CsvGrammar
from connectors.formats.csv.sample import SHORT_SAMPLE_COUNT, RecordSample
from connectors.formats.table_layout import SampleRow, TableHeader, detect_header, is_repeated_header, may_end_footer
from connectors.formats.text_blocks import count_line_breaks
from connectors.formats.text_encoding import NOT_UTF8, TextFile, is_binary_or_utf16, is_utf8
from connectors.limits import MAX_COLUMNS, MAX_RECORD_BYTES, RECORD_TOO_LARGE, TOO_MANY_COLUMNS
from connectors.types.text_format import AMBIGUOUS_NUMBER_PATTERN

_PREFIX_BYTES = 1 << 16
_DECIMAL_POINT_SAMPLE_RECORDS = 200
_DECIMAL_POINT = re.compile(rf"(?!{AMBIGUOUS_NUMBER_PATTERN}$)-?[0-9]*\.[0-9]+")
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\n|\r|\Z)")
_DELIMITER_DIRECTIVE = re.compile(rb'"?(?i:sep)=([ -~\t])"?[,;]*(?:\r\n|\n|\r)')
_BLANK_LINES = re.compile(rb"(?:[ \t,;|]*(?:\r\n|\n|\r))*")


class CsvLayout(Struct, frozen=True):
    grammar: CsvGrammar
    header: TableHeader
    field_count: int
    """The number of fields of a record. Those beyond the names of the header must be empty."""
    data_offset: int
    """The offset of the first record after the header."""
    header_line: bytes = b""
    is_fully_quoted: bool = False
    warnings: tuple[str, ...] = ()
    ambiguous_columns: frozenset[str] = frozenset()
    """The columns in which the point of 2.500 may be a thousands separator."""


def sniff_layout(text_file: TextFile, options: ReadOptions) -> CsvLayout:
    prefix_bytes, min_line_count = _PREFIX_BYTES, (options.skip_rows or 0) + 3
    prefix = text_file.read_prefix(prefix_bytes)
    while len(prefix) == prefix_bytes <= MAX_RECORD_BYTES and count_line_breaks(prefix) < min_line_count:
        prefix_bytes *= 17
        prefix = text_file.read_prefix(prefix_bytes)
    return Sniffer(text_file.file.name, prefix, len(prefix) < prefix_bytes, options).detect_layout()


def get_default_delimiter(format_name: str | None) -> str:
    return "\t" if format_name == "tsv" else ","


class Sniffer(Struct, frozen=True):
    file_name: str
    prefix: bytes
    is_entire_file: bool
    options: ReadOptions

    def detect_layout(self) -> CsvLayout:
        if is_binary_or_utf16(self.prefix):
            raise self._create_error(
                0,
                'the file is not text, or is UTF-16 without a byte order mark. Set "format", or "encoding: utf-16-le".',
            )
        start, warnings = 0, []
        delimiter = self.options.delimiter.encode() if self.options.delimiter else None
        if directive := _DELIMITER_DIRECTIVE.match(self.prefix):
            start, delimiter = directive.end(), delimiter or directive[1]
            if delimiter.decode() in ('"' if self.options.quote is None else self.options.quote, self.options.escape):
                raise self._create_error(
                    0, 'this line names the quote or the escape as the delimiter. Set "delimiter".'
                )
            warnings.append(
                f'{self.file_name}:1: read the line "sep={directive[1].decode()}" as a delimiter directive.'
            )
        if self.options.skip_rows:
            start = max(start, *(line.end() for line in islice(_LINE.finditer(self.prefix), self.options.skip_rows)))
        if self.options.has_header_row and (blank_lines := _BLANK_LINES.match(self.prefix, start)):
            start = blank_lines.end()
        sample = self._sample_table(start, delimiter, warnings)
        if sample.column_count > MAX_COLUMNS:
            raise self._create_error(start, TOO_MANY_COLUMNS)
        header = detect_header([*self._sample_skipped_rows(start, sample), *sample.rows], self.options, self.file_name)
        layout = CsvLayout(sample.grammar, header, len(header.names), start, warnings=(*warnings, *header.warnings))
        data_rows = sample.rows
        if header.row:
            header_index = sample.rows.index(header.row)
            layout, data_rows = self._add_header_line(layout, sample, header_index), sample.rows[header_index + 1 :]
        elif self.options.has_header_row:  # The file has only blank rows.
            layout = replace(layout, data_offset=len(self.prefix) if self.is_entire_file else start)
        field_count = _count_fields(layout, data_rows)
        if field_count > layout.field_count:  # The header may instead lack a name, and the last column be empty.
            warning = f"{self.file_name}: each row ends with an empty field that has no name, which is ignored."
            layout = replace(layout, warnings=(*layout.warnings, warning))
        return self._add_ambiguous_columns(replace(layout, field_count=field_count))

    def _sample_table(self, start: int, delimiter: bytes | None, warnings: list[str]) -> RecordSample:
        """Return the records from `start`, and append any warnings about the dialect to `warnings`."""
        default_delimiter = get_default_delimiter(self.options.format).encode()
        detector = DialectDetector(self.file_name, self.prefix, self.is_entire_file, start, self.options)
        sample = detector.sample_table(delimiter, default_delimiter)
        if sample.grammar.delimiter != b"\t":
            if default_delimiter == b"\t" and not delimiter:
                warnings.append(
                    f"{self.file_name}: the file has no tabs, so {sample.grammar.delimiter.decode()!r} is used as its "
                    'delimiter. Otherwise set "delimiter: tab".'
                )
        elif self.options.quote is None and has_literal_quotes(self.prefix, start):
            warnings.append(f'{self.file_name}: quotes are read as text, as with "quote: none".')
            detector = replace(detector, options=replace(self.options, quote=""))
            sample = detector.sample_table(b"\t", default_delimiter)
        if self.options.pads_rows or not self.options.collects_rejects:
            detector.validate_quote_and_escape(sample)
        return sample

    def _sample_skipped_rows(self, start: int, sample: RecordSample) -> list[SampleRow]:
        if not self.options.skip_rows:
            return []
        rows = RecordSample.from_prefix(self.prefix[:start], 0, sample.grammar, is_complete=True).rows
        return [row for row in rows if row.line_number <= self.options.skip_rows]

    def _add_header_line(self, layout: CsvLayout, sample: RecordSample, header_index: int) -> CsvLayout:
        grammar, line = sample.grammar, sample.matches[header_index]
        for match, row in zip(sample.matches[: header_index + 1], sample.rows, strict=False):
            if row.line_count > 1 and not grammar.has_valid_quoting(grammar.normalize(match[1])):
                raise self._create_error(
                    match.start(),
                    f'a quote is not closed. Close it, or set "skip_rows: {row.line_number}" on the source if this '
                    'line is a title, or "quote: none" if quotes are text throughout the file.',
                )
        self._validate_header_line(line, grammar)
        records = sample.matches[header_index : header_index + SHORT_SAMPLE_COUNT]
        cells = (cell for match in records for cell in grammar.split_cells(match[1])[: len(layout.header.names)])
        return replace(
            layout,
            field_count=len(sample.rows[header_index].cells),
            data_offset=line.end(),
            header_line=line[1],
            is_fully_quoted=bool(grammar.quote) and all(cell.strip().startswith(grammar.quote) for cell in cells),
        )

    def _validate_header_line(self, line: re.Match[bytes], grammar: CsvGrammar) -> None:
        if len(line[1]) > MAX_RECORD_BYTES:
            raise self._create_error(line.start(), RECORD_TOO_LARGE)
        if not is_utf8(line[1]):
            raise self._create_error(line.start(), NOT_UTF8)
        cells = [cell.strip() for cell in grammar.split_cells(grammar.escapes.mask_sequences(line[1]))]
        if not all(map(grammar.has_valid_quoting, cells)):
            advice = 'or set "quote: none" if the file does not quote its cells.'
            if self.options.escape is None and b"\\" + grammar.quote in line[1]:
                advice = r"""or set 'escape: "\\"' if a backslash escapes it."""
            message = f'a quote in the header is not closed. Close it, check "delimiter", {advice}'
            raise self._create_error(line.start(), message)
        has_single_quotes = all(cell[:1] == cell[-1:] == b"'" for cell in filter(None, cells))
        if has_single_quotes and self.options.quote is None and not self.options.is_copied:
            raise self._create_error(line.start(), QUOTE_ADVICE)

    def _add_ambiguous_columns(self, layout: CsvLayout) -> CsvLayout:
        """In a semicolon-delimited file, mark each column in which no value such as 2.5 proves a decimal point."""
        if layout.grammar.delimiter != b";" or self.options.has_explicit_number_format:
            return layout
        names = set(layout.header.names)
        records = layout.grammar.record_pattern.finditer(self.prefix, layout.data_offset)
        for record in islice(records, _DECIMAL_POINT_SAMPLE_RECORDS):
            if record.end() == len(self.prefix) and not self.is_entire_file:  # The record may be truncated.
                break
            cells = layout.grammar.decode_cells(record[0]) if b"." in record[0] else ()
            for name, cell in zip(layout.header.names, cells, strict=False):
                if "." in cell and _DECIMAL_POINT.fullmatch(cell.strip()):
                    names.discard(name)
        return replace(layout, ambiguous_columns=frozenset(names))

    def _create_error(self, offset: int, message: str) -> RunnerError:
        return RunnerError(message, location=f"{self.file_name}:{count_line_breaks(self.prefix[:offset]) + 1}")


def _count_fields(layout: CsvLayout, data_rows: list[SampleRow]) -> int:
    """Return the field count of a record. It differs from the header's if only one of them has trailing delimiters.

    If only some rows have an extra empty field, it may come from an unquoted delimiter, and those rows are invalid.
    """
    column_count = len(layout.header.names)
    if not data_rows or len(data_rows[0].cells) == layout.field_count:
        return layout.field_count
    rows = [row for row in data_rows if not is_repeated_header(row.cells, layout.header)]
    while len(rows) > 1 and may_end_footer(rows[-1].cells, column_count):
        rows.pop()
    counts = Counter(len(row.cells) for row in rows)
    if not counts or layout.field_count in counts:
        return layout.field_count
    field_count = counts.most_common(1)[0][0]
    is_trailing = field_count >= column_count and all(
        row.extent <= column_count for row in rows if len(row.cells) == field_count
    )
    return field_count if is_trailing else layout.field_count
