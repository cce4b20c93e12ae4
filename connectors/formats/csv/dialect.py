"""Detects the delimiter and the quoting of a CSV file from its first records, and raises if they are ambiguous."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, product

from msgspec import Struct

from connectors.errors import RunnerError
from connectors.formats.base import ReadOptions
from connectors.formats.csv.grammar import CsvGrammar, get_grammar
from connectors.formats.csv.sample import RecordSample
from connectors.formats.table_rows import SampleRow, collect_header_evidence
from connectors.formats.table_title import count_title_rows, create_ambiguity_error
from connectors.formats.text_blocks import count_line_breaks

DELIMITERS = (b",", b";", b"\t", b"|")
_LEADING_QUOTE_IN_TSV = re.compile(rb'"(?<![^\t\r\n]")')
_QUOTED_PHRASE_AND_TEXT = re.compile(rb'"[^"\t\r\n]++(?<!\\)" *+[^"\t\r\n]')

_ESCAPE_ADVICE = (
    r"""a backslash seems to escape a character here. Set 'escape: "\\"' on the source if it does, or """
    '"escape: none" if backslashes are text.'
)
QUOTE_ADVICE = (
    """single quotes seem to enclose a cell here. Set 'quote: "'"' on the source if they do, or """
    r"""'quote: "\""' if they are text."""
)


def create_grammar(delimiter: bytes, options: ReadOptions, has_space_after_delimiter: bool = False) -> CsvGrammar:
    quote = '"' if options.quote is None else options.quote
    escape = "" if options.escape in (None, quote) else options.escape  # A doubled quote is always read as one.
    return get_grammar(delimiter, has_space_after_delimiter, quote.encode(), (escape or "").encode())


def has_literal_quotes(prefix: bytes, start: int) -> bool:
    """Return whether some TSV cells start with a quote, and all of them continue after it, like `"Night" train`."""
    quotes = _LEADING_QUOTE_IN_TSV.finditer(prefix, start)
    is_literal = (_QUOTED_PHRASE_AND_TEXT.match(prefix, quote.start()) is not None for quote in quotes)
    return next(is_literal, False) and all(is_literal)


class DialectDetector(Struct, frozen=True):
    file_name: str
    prefix: bytes
    is_entire_file: bool
    start: int
    """The offset of the title, or of the first record of the table."""
    options: ReadOptions

    def sample_table(self, delimiter: bytes | None, default_delimiter: bytes) -> RecordSample:
        """Return the first records, split with the grammar of the table. A `delimiter` of None is detected."""
        samples = [self._sample_records(delimiter, self.start)] if delimiter else self._rank_samples(default_delimiter)
        best = samples[0]
        detects_title = self.options.has_header_row and self.options.skip_rows is None
        may_have_title = detects_title and best.rows and not best.is_uniform
        if may_have_title and (titled_sample := self._sample_below_title(best, () if delimiter else DELIMITERS)):
            return titled_sample
        if len(samples) > 1:
            self._validate_unambiguous(best, samples[1])
        return best

    def validate_quote_and_escape(self, sample: RecordSample) -> None:
        """Raise if backslashes or single quotes, which `sample` reads as text, seem to protect delimiters."""
        grammar, options = sample.grammar, self.options
        # With `pad_rows`, a record that is split wrongly does not fail.
        if not sample.rows or (sample.consistency_percent == 100 and not options.pads_rows):
            return
        text = sample.text
        escapes = [grammar.escape, *([b"\\"] if options.escape is None and b"\\" in text else [])]
        quotes = [grammar.quote, *([b"'"] if options.quote is None and b"'" in text else [])]
        for quote, escape in islice(product(quotes, escapes), 1, None):
            other_grammar = get_grammar(grammar.delimiter, grammar.has_space_after_delimiter, quote, escape)
            other = self._split_records(other_grammar, self.start)
            row_pairs = zip(sample.rows, other.rows, strict=False)
            changed_row = next((row for row, other_row in row_pairs if not _has_same_shape(row, other_row)), None)
            if not changed_row or not other_grammar.has_valid_quoting(other_grammar.normalize(other.text)):
                continue
            if quote != grammar.quote and not any(cell.lstrip().startswith("'") for cell in changed_row.cells):
                continue  # The record changes only because its double quotes become text.
            if options.pads_rows or _count_irregular_rows(other) < _count_irregular_rows(sample):
                advice = QUOTE_ADVICE if quote != grammar.quote else _ESCAPE_ADVICE
                raise RunnerError(advice, location=f"{self.file_name}:{changed_row.line_number}")

    def _sample_below_title(self, selected: RecordSample, delimiters: Sequence[bytes]) -> RecordSample | None:
        """If the first line, for which `selected` is best, is a title, return a sample in the grammar of the table."""
        other_delimiters = (
            other for other in delimiters if other != selected.grammar.delimiter and other in self.prefix
        )
        others = [self._sample_records(delimiter, self.start) for delimiter in other_delimiters]
        candidates = [selected, *(other for other in others if _can_replace(selected, other))]
        for candidate in sorted(candidates, key=_count_uniform_rows, reverse=True):
            if title_count := count_title_rows(candidate.rows, self.options, self.file_name):
                if candidate is not selected and not self.options.skip_title:
                    self._validate_not_single_column(selected, candidate.rows, title_count)
                table_sample = self._sample_records(candidate.grammar.delimiter, candidate.matches[title_count].start())
                return self._split_records(table_sample.grammar, self.start)
            if candidate is selected and selected.column_count > 1:
                break
        return None

    def _validate_not_single_column(self, selected: RecordSample, rows: Sequence[SampleRow], header_index: int) -> None:
        """Raise if the title can be the header of `selected`, one column whose values contain another delimiter."""
        header_row = rows[header_index]
        is_single_column = all(len(row.cells) == 1 for row in (*selected.rows, rows[0]))
        if not is_single_column or not header_row.is_adjacent_to(rows[0]):
            return
        if not collect_header_evidence(header_row, rows[header_index + 1 :]).indicates_header:
            raise create_ambiguity_error(rows[0], header_row, self.file_name)

    def _split_records(self, grammar: CsvGrammar, start: int) -> RecordSample:
        sample = RecordSample.from_prefix(self.prefix, start, grammar, self.is_entire_file)
        return sample.drop_blank_rows() if self.options.has_header_row else sample

    def _sample_records(self, delimiter: bytes, start: int) -> RecordSample:
        """Sample the records from `start`, and detect whether a space follows `delimiter`."""
        sample = self._split_records(create_grammar(delimiter, self.options), start)
        header_has_space = sample.column_count > 1 and sample.rows[0].cells[1].startswith(" ")
        if self.options.has_header_row and delimiter != b" " and header_has_space:
            grammar = create_grammar(delimiter, self.options, has_space_after_delimiter=True)
            spaced_sample = self._split_records(grammar, start)
            header, *records = [grammar.split_cells(match[1])[1:] for match in spaced_sample.matches] or [[]]
            first_bytes = [cell[:1] for cells in records for cell in cells if cell]
            if header and header[0].startswith(b" ") and first_bytes.count(b" ") * 2 >= len(first_bytes):
                return spaced_sample
        return sample

    def _rank_samples(self, default_delimiter: bytes) -> list[RecordSample]:
        """Return a sample for each delimiter that splits the first line, best first, or else one for the default."""
        first_line = create_grammar(default_delimiter, self.options).line_pattern.match(self.prefix, self.start)
        candidates = [delimiter for delimiter in DELIMITERS if first_line and delimiter in first_line[1]]
        samples = [self._sample_records(delimiter, self.start) for delimiter in candidates]
        samples = [sample for sample in samples if sample.column_count > 1]
        if len(samples) > 1:
            return sorted(samples, key=_rank_sample, reverse=True)
        return samples or [self._sample_records(default_delimiter, self.start)]

    def _validate_unambiguous(self, best: RecordSample, second: RecordSample) -> None:
        is_equally_consistent = _rank_sample(best)[:2] == _rank_sample(second)[:2]
        if is_equally_consistent and (len(best.rows) > 1 or best.column_count == second.column_count):
            first, other = (json.dumps(sample.grammar.delimiter.decode()) for sample in (best, second))
            raise RunnerError(
                f"two delimiters fit the file. Set 'delimiter: {first}' or 'delimiter: {other}' on the source.",
                location=f"{self.file_name}:{count_line_breaks(self.prefix[: self.start]) + 1}",
            )


def _rank_sample(sample: RecordSample) -> tuple[bool, int, int]:
    header = sample.grammar.normalize(sample.matches[0][1])
    return sample.grammar.has_valid_quoting(header), sample.consistency_percent, sample.column_count


def _count_uniform_rows(sample: RecordSample) -> int:
    """Return how many rows after the first have the most common number of fields, of those that have several."""
    return max(Counter(len(row.cells) for row in sample.rows[1:] if len(row.cells) > 1).values(), default=0)


def _count_irregular_rows(sample: RecordSample) -> int:
    return len(sample.rows) - max(Counter(len(row.cells) for row in sample.rows).values(), default=0)


def _has_same_shape(row: SampleRow, other: SampleRow) -> bool:
    return len(row.cells) == len(other.cells) and row.line_count == other.line_count


def _can_replace(selected: RecordSample, candidate: RecordSample) -> bool:
    """Return False if the delimiter of `candidate` may only occur within the cells of `selected`."""
    max_count = max((len(row.values) for row in candidate.rows), default=0)
    header = next((row for row in candidate.rows if len(row.values) * 2 > max_count and len(row.values) > 1), None)
    if header is None:
        return False
    return selected.column_count == 1 or selected.grammar.delimiter.decode() not in "".join(header.cells)
