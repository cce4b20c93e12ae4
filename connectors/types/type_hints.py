"""Detects numeric and date columns that remain text because of their format or a few invalid values."""

import re

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from connectors.types import arrays
from connectors.types.column import Column
from connectors.types.text_format import (
    DATE_PATTERN,
    NUMBER_PATTERN,
    TIMESTAMP_PATTERN,
    TIMESTAMPTZ_PATTERN,
    TextFormat,
)

_MONTH_PATTERN = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_LOCALIZED_DATE_PATTERN = (
    rf"(?:[0-9]{{1,4}}[-/. ](?:[0-9]{{1,2}}|{_MONTH_PATTERN})[-/. ][0-9]{{1,4}}"
    rf"|{_MONTH_PATTERN} [0-9]{{1,2}},? [0-9]{{4}})(?:[T ,]+[0-9]{{1,2}}:.*)?"
)
_LOCALIZED_NUMBER_PATTERN = "[-+(]?[$€£]?-?[0-9][0-9.,'’ \u00a0\u202f]*(?:[eE][-+][0-9]+)?[-)%€]?"
_CANDIDATE_PATTERN = rf"\s*(?:{NUMBER_PATTERN}|{_LOCALIZED_NUMBER_PATTERN}|{_LOCALIZED_DATE_PATTERN})\s*"
_SAMPLE_ROWS = 32


class TypeMismatchSample(Struct, frozen=True):
    """The counts of a text column's values and of those that resemble a number or date, and the first mismatch."""

    value_count: int = 0
    candidate_count: int = 0
    row_index: int | None = None
    text: str = ""
    text_format: TextFormat = TextFormat()


def get_parse_hint(text: str, text_format: TextFormat) -> str:
    """Return the fix to suggest for `text`, which is not a number or date in `text_format`."""
    if re.fullmatch(_LOCALIZED_DATE_PATTERN, text):
        if text_format.date_format:
            return text_format.date_hint
        example = "%d.%m.%Y" if "." in text[:6] else "%d/%m/%Y"
        return f'If these are dates, set "date_format" on the source, such as "{example}".'
    if re.fullmatch("0[0-9]+", text):
        return 'Leading zeros are preserved; to parse numbers, set the type under "columns".'
    if re.fullmatch(_LOCALIZED_NUMBER_PATTERN, text) and text_format.thousands:
        example = f"1{text_format.thousands}234{text_format.decimal}5"
        return f'It does not match the format {example}. Correct the value, or "decimal" and "thousands" on the source.'
    if re.fullmatch(_LOCALIZED_NUMBER_PATTERN, text):
        return 'If these are numbers, set "decimal" and "thousands" on the source.'
    return 'If it represents null, add it to "null_values" on the source.'


def sample_type_mismatch(column: Column) -> TypeMismatchSample:
    """Summarize the values of `column`, for which type inference found no type other than text."""
    strings = column.values
    value_count = len(strings) - strings.null_count
    sample = strings.slice(0, _SAMPLE_ROWS)
    if sample.null_count < _SAMPLE_ROWS // 2 and not any(map(_is_candidate, filter(None, sample.to_pylist()))):
        candidate_count, strings = 0, sample
    else:
        candidate_count = arrays.match_pattern(strings, _CANDIDATE_PATTERN).true_count
    row_index = _find_first_mismatch(strings, column) if candidate_count else strings.is_valid().index(True).as_py()
    if row_index < 0:
        return TypeMismatchSample(value_count, candidate_count)
    text = strings[row_index].as_py().strip()
    return TypeMismatchSample(value_count, candidate_count, row_index, text, column.text_format)


def _is_candidate(text: str) -> bool:
    return len(text) < 100 and re.fullmatch(_CANDIDATE_PATTERN, text, re.ASCII) is not None


def _find_first_mismatch(strings: pa.Array, column: Column) -> int:
    is_number = arrays.match_pattern(column.text_format.normalize_numbers(strings), NUMBER_PATTERN)
    is_temporal = arrays.match_pattern(
        column.text_format.normalize_dates(strings), f"{DATE_PATTERN}|{TIMESTAMP_PATTERN}|{TIMESTAMPTZ_PATTERN}"
    )
    return int(pc.index(is_number if is_number.true_count > is_temporal.true_count else is_temporal, False).as_py())
