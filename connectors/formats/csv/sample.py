"""Converts some records of a CSV file to the rows from which its layout is detected."""

import re
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from connectors.formats.csv.grammar import CsvGrammar
from connectors.formats.table_layout import SAMPLE_ROW_COUNT, SampleRow
from connectors.formats.text_blocks import count_line_breaks

SHORT_SAMPLE_COUNT = 21
"""The number of records that is enough if they are uniform."""


class RecordSample(Struct, frozen=True):
    """Records that are split with one candidate grammar."""

    grammar: CsvGrammar
    matches: list[re.Match[bytes]]
    """The match of `CsvGrammar.line_pattern` for each row."""
    rows: list[SampleRow]

    @staticmethod
    def from_matches(matches: list[re.Match[bytes]], grammar: CsvGrammar, first_line_number: int) -> RecordSample:
        """`first_line_number` is that of offset 0 in the text of `matches`."""
        rows, line_number, offset = [], first_line_number, 0
        for match in matches:
            start, end = match.span()
            if start > offset:
                line_number += count_line_breaks(match.string[offset:start])
            record, offset = match[1], end
            line_count = len(match[0].splitlines())
            rows.append(SampleRow(line_number, grammar.decode_cells(record), line_count))
            line_number += line_count
        return RecordSample(grammar, matches, rows)

    @staticmethod
    def from_prefix(prefix: bytes, start: int, grammar: CsvGrammar, is_complete: bool) -> RecordSample:
        """Sample the first records from `start`. Unless `prefix` is complete, its last record may be truncated."""
        records = iter_records(prefix, start, grammar)
        matches = list(islice(records, SHORT_SAMPLE_COUNT + 1))
        sample = RecordSample.from_matches(matches[:SHORT_SAMPLE_COUNT], grammar, first_line_number=1)
        if len(matches) > SHORT_SAMPLE_COUNT and sample.is_uniform:
            return sample
        matches += islice(records, SAMPLE_ROW_COUNT - len(matches))
        if not is_complete and len(matches) > 1:
            matches.pop()
        return sample if matches == sample.matches else RecordSample.from_matches(matches, grammar, first_line_number=1)

    @property
    def is_uniform(self) -> bool:
        """Whether the first row has several values and no blank cell, and all rows are as long as it."""
        return self.column_count > 1 and all(map(str.strip, self.rows[0].cells)) and self.consistency_percent == 100

    @property
    def text(self) -> bytes:
        return b"".join(match[0] for match in self.matches)

    @property
    def column_count(self) -> int:
        return len(self.rows[0].cells) if self.rows else 0

    @property
    def consistency_percent(self) -> int:
        column_count = self.column_count
        return sum(len(row.cells) == column_count for row in self.rows) * 100 // len(self.rows)

    def drop_blank_rows(self) -> RecordSample:
        """Drop the rows whose cells are all blank, such as `"",""`. A single `""` may be a header, and is kept."""
        if all(row.cells[0].strip() for row in self.rows):
            return self
        indices = [
            index
            for index, row in enumerate(self.rows)
            if any(map(str.strip, row.cells)) or (index == 0 and row.cells == [""])
        ]
        return RecordSample(self.grammar, [self.matches[i] for i in indices], [self.rows[i] for i in indices])


def iter_records(data: bytes, start: int, grammar: CsvGrammar) -> Iterator[re.Match[bytes]]:
    """Yield the records from offset `start` that contain more than spaces and delimiters."""
    padding = b" " + grammar.delimiter
    return (match for match in grammar.line_pattern.finditer(data, start) if match[1].strip(padding))
