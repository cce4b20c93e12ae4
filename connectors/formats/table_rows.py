"""Rows sampled from a CSV file or a sheet, and the evidence that their cells are column names or values."""

import re
from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

SAMPLE_ROW_COUNT = 50
"""The number of non-blank rows to sample at each end of a table."""

_YEAR = r"(?:1[89]|2[01])\d\d"
_MONTH = r"(?:0[1-9]|1[0-2])"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|[-+]\d\d:?(?:\d\d)?))?"
_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[- ][a-z]{3}[- ]\d{2,4}"
_CELL_KIND = re.compile(
    r"(?P<missing>|n/?a|#n/a|null|none|nan|\\n|[-?.]+)"
    rf"|(?P<period>{_YEAR}(?:[-/.]?{_MONTH}|{_MONTH}[0-3]\d)?|{_MONTH}[-/.]{_YEAR})"
    rf"|(?P<date>(?:{_DATE})(?:[T ]{_TIME})?|{_TIME})"
    r"|(?P<number>[-+(<>]?[$€£¥]?-?(?:\d+(?:[.,']\d+| \d{3})*|\.\d+)(?:e[-+]?\d+)?(?: ?[%$€£])?\)?)"
    r"|(?P<boolean>true|false)"
    r"|(?P<identifier>[\w.+-]+@[\w-]+\.[\w.-]+|https?://\S+|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})",
    re.IGNORECASE,
)
_INTEGER = re.compile(r"[0-9]{1,18}")
_MAX_VALUE_LENGTH = 200
_MIN_LONG_SERIES = 5


class SampleRow(Struct, frozen=True):
    """A row with at least one non-blank cell."""

    line_number: int
    """The 1-based number of its first line, or its row number in a sheet."""
    cells: Sequence[str]
    """The text of each field, without quotes. All rows of a sheet must be padded with "" to the same length."""
    line_count: int = 1

    @property
    def values(self) -> list[str]:
        """The non-blank cells, without surrounding whitespace."""
        return list(filter(None, map(str.strip, self.cells)))

    @property
    def extent(self) -> int:
        """The number of cells up to and including the last non-blank one."""
        extent = len(self.cells)
        while extent and not self.cells[extent - 1].strip():
            extent -= 1
        return extent

    def get_cell(self, index: int) -> str:
        return self.cells[index].strip() if index < len(self.cells) else ""

    def is_adjacent_to(self, previous: SampleRow) -> bool:
        """Return whether no blank line separates this row from the `previous` row."""
        return self.line_number == previous.line_number + previous.line_count


class HeaderEvidence(Struct, frozen=True):
    name_count: int
    """The number of cells that differ in kind from the values below them, such as text above numbers."""
    value_count: int
    """The number of cells that are values of the same kind as those below them."""

    @property
    def indicates_header(self) -> bool:
        return self.name_count > 0 and not self.value_count

    @property
    def indicates_data(self) -> bool:
        return self.value_count > 0 and not self.name_count


def classify_cell(cell: str) -> str:
    """Return "missing", "period" (a year or a month), "date", "number", "boolean", "identifier" or "text"."""
    match = _CELL_KIND.fullmatch(cell.strip()) if len(cell) <= _MAX_VALUE_LENGTH else None
    return (match and match.lastgroup) or "text"


def is_value(cell: str) -> bool:
    """Return whether `cell` is a number, a date or another kind of value that is rarely a column name."""
    return classify_cell(cell) not in ("text", "missing")


def list_column_kinds(rows: Sequence[SampleRow], index: int) -> list[str]:
    """Return the kinds of the cells of column `index` that are not missing."""
    return [kind for row in rows if (kind := classify_cell(row.get_cell(index))) != "missing"]


def is_value_column(rows: Sequence[SampleRow], index: int) -> bool:
    kinds = list_column_kinds(rows, index)
    return bool(kinds) and "text" not in kinds


def collect_header_evidence(row: SampleRow, rows_below: Sequence[SampleRow]) -> HeaderEvidence:
    """Compare each cell of `row` with its column in `rows_below`."""
    is_in_range = _is_in_column_ranges(row, rows_below)
    if _has_numbered_columns(row) and not is_in_range and not any(map(_has_numbered_columns, rows_below[:1])):
        return HeaderEvidence(name_count=1, value_count=0)
    # A note or a totals row below the table says nothing about the kinds of its columns.
    while len(rows_below) > 1 and _may_be_footer(rows_below[-1], rows_below[0]):
        rows_below = rows_below[:-1]
    # The cells of a malformed row may be shifted, so only its first cell can be compared.
    is_malformed = bool(rows_below) and len(row.cells) > len(rows_below[0].cells)
    cells = row.cells[:1] if is_malformed and is_value(row.cells[0]) else row.cells
    name_count = period_count = value_count = 0
    for index, kind in enumerate(map(classify_cell, cells)):
        if kind == "missing":
            continue
        kinds = list_column_kinds(rows_below, index)
        matching_count = kinds.count(kind) + (kinds.count("period") if kind == "number" else 0)
        if kind == "text":
            name_count += bool(kinds) and not matching_count
        elif not kinds:
            value_count += kind == "number" or (kind != "period" and index == 0)
        elif matching_count * 2 > len(kinds) and index == 0 and kind != "period":
            return HeaderEvidence(name_count=0, value_count=1)  # A text cell in this row is an irregular value.
        elif matching_count * 2 > len(kinds) or (kind == "period" and is_in_range):
            value_count += 1
        else:
            period_count += kind in ("period", "date") and "text" not in kinds
    return HeaderEvidence(name_count or (0 if value_count else period_count), value_count)


def _is_in_column_ranges(row: SampleRow, rows_below: Sequence[SampleRow]) -> bool:
    """Return whether `row` has a label and a few integers, each of which lies among the integers of its table.

    A series of years or months, or a longer series, is too unlikely in a data row.
    """
    cells = [cell for cell in row.values if is_value(cell)]
    has_periods = len(cells) > 1 and classify_cell(cells[0]) == "period"
    if not 0 < len(cells) < _MIN_LONG_SERIES or has_periods or is_value(row.get_cell(0)) or not row.get_cell(0):
        return False
    numbers = [int(cell) for below in rows_below for cell in below.values if _INTEGER.fullmatch(cell)]
    return bool(numbers) and all(
        _INTEGER.fullmatch(cell) and min(numbers) <= int(cell) <= max(numbers) for cell in cells
    )


def _may_be_footer(row: SampleRow, first_row: SampleRow) -> bool:
    return len(row.values) < len(first_row.values) and not is_value(row.get_cell(0))


def _has_numbered_columns(row: SampleRow) -> bool:
    """Return whether the numbers of `row` are a series such as months 1 to 12, or the default names of pandas."""
    cells = [cell for cell in row.values if is_value(cell)]
    if not cells or not all(cell.isdecimal() for cell in cells):
        return False
    numbers = list(map(int, cells))
    steps = {right - left for left, right in pairwise(numbers)}
    if not row.get_cell(0) and numbers == list(range(len(row.cells) - 1)):
        return True
    if len(steps) != 1 or steps == {0} or (is_value(row.get_cell(0)) and numbers[0] != 0):
        return False
    return len(numbers) >= (3 if steps == {1} else _MIN_LONG_SERIES)
