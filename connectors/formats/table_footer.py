"""Finds a totals row or notes below a table."""

import math
import re
from collections.abc import Sequence

from msgspec import Struct

from connectors.errors import RunnerError, truncate_value
from connectors.formats.base import ReadOptions
from connectors.formats.table_rows import SAMPLE_ROW_COUNT, SampleRow, classify_cell, is_value, is_value_column
from connectors.formats.table_title import format_line_range

_TOTALS_LABEL = re.compile(
    r"\W*(?:(?:grand|overall|sub)[- ]?)?"
    r"(?:total[es]?|totaa?lt?|sum(?:me|ma|a)?|average|mean|gesamt(?:summe|ergebnis)?|итого|всего|[合总總][计計])\b\W*",
    re.IGNORECASE,
)
_NOTE = re.compile(
    r"(?:sources?|notes?|quelle) ?:|(?:generated|exported|printed|downloaded|created) (?:on|at|by|\d)"
    r"|©|copyright\b|end of (?:report|file|data)|\(?\d+ (?:rows?|records?)\b",
    re.IGNORECASE,
)
_STATISTIC_LABEL = re.compile(r"average|mean|median|count|min(?:imum)?|max(?:imum)?", re.IGNORECASE)
_SUM_TOLERANCE = 0.02
"""The relative difference that rounding can cause between a total and the sum of its column."""


class FooterError(RunnerError):
    """The table has a footer, and the options do not say whether to skip it."""

    line_number: int
    """The first line of the footer."""


class TableFooter(Struct, frozen=True):
    row_count: int = 0
    """The number of rows to skip at the end of the sample."""
    warnings: tuple[str, ...] = ()


def may_end_footer(cells: Sequence[str], column_count: int) -> bool:
    """Return False if a table whose last row has `cells` has no footer. This is much faster than `find_footer`."""
    values = list(filter(None, map(str.strip, cells)))
    if column_count < 2 or not values:
        return False
    if any(map(_TOTALS_LABEL.match, values[:2])) or _NOTE.match(values[0]) or _STATISTIC_LABEL.fullmatch(values[0]):
        return True
    is_sparse = len(values) * 2 <= column_count or not cells[0].strip() or len(cells) < column_count
    return is_sparse and not (len(values) > 1 and is_value(cells[0]))


def find_footer(
    rows: Sequence[SampleRow], column_count: int, options: ReadOptions, file_name: str, *, is_entire_table: bool
) -> TableFooter:
    """Return the footer to skip among `rows`. Raise if there is a footer that `options` do not allow to skip.

    `rows` are the last `SAMPLE_ROW_COUNT + skip_footer` non-blank rows below the header, or all of them if
    `is_entire_table` is set. `column_count` is the number of named columns.
    """
    if not rows or options.skip_footer == 0:
        return TableFooter()
    last_line = rows[-1].line_number + rows[-1].line_count - 1
    index = _find_footer_index(rows, column_count, options, is_entire_table)
    if isinstance(options.skip_footer, int):
        kept_count = sum(row.line_number + row.line_count - 1 <= last_line - options.skip_footer for row in rows)
        return TableFooter(len(rows) - kept_count, _check_skipped_rows(rows, kept_count, index, file_name))
    if index == len(rows):
        return TableFooter()
    first_row = rows[index]
    location = f"{file_name}:{first_row.line_number}"
    if options.skip_footer == "auto":
        lines = format_line_range(first_row.line_number, last_line)
        return TableFooter(len(rows) - index, (f"{location}: skipped a footer on {lines}.",))
    if options.collects_rejects and not options.pads_rows and all(len(r.cells) < column_count for r in rows[index:]):
        return TableFooter()  # The parser rejects these rows.
    error = FooterError(
        f"the line with {truncate_value(first_row.values[0])} looks like a totals row or a footer. "
        f'Set "skip_footer: {last_line - first_row.line_number + 1}" on the source to skip from this line, '
        '"skip_footer: auto" if its files differ, or "skip_footer: 0" if this line is data.',
        location=location,
    )
    error.line_number = first_row.line_number
    raise error


def _check_skipped_rows(rows: Sequence[SampleRow], kept_count: int, index: int, file_name: str) -> tuple[str, ...]:
    """Return a warning if `skip_footer` keeps `kept_count` rows, but the detected footer starts at another `index`."""
    if index < kept_count:
        problem, row = "keeps what looks like a totals row or a footer", rows[index]
    elif index > kept_count and len(rows[kept_count].values) > 1:
        problem, row = "skips what looks like data", rows[kept_count]
    else:
        return ()
    return (f'{file_name}:{row.line_number}: "skip_footer" {problem}. Use "skip_footer: auto" if the files differ.',)


def _find_footer_index(rows: Sequence[SampleRow], column_count: int, options: ReadOptions, is_entire: bool) -> int:
    """Return the index of the first row of the footer, or `len(rows)` if there is none."""
    start = len(rows)
    while start > 1 and may_end_footer(rows[start - 1].cells, column_count):
        start -= 1
    for index in range(start, len(rows)):
        row, body = rows[index], rows[max(0, index - SAMPLE_ROW_COUNT) : index]
        is_totals = _is_totals_row(row, body, is_entire and len(body) == index)
        has_data_below = any(_is_sparse_data_row(below, column_count) for below in rows[index + 1 :])
        if is_totals or (not has_data_below and _is_note(row, body, column_count, options)):
            return index
    return len(rows)


def _is_sparse_data_row(row: SampleRow, column_count: int) -> bool:
    label, *other_values = row.values
    is_footer_label = label.endswith(":") or _NOTE.match(label) or _TOTALS_LABEL.match(label)
    return len(row.cells) >= column_count and not is_footer_label and any(map(is_value, other_values))


def _is_totals_row(row: SampleRow, body: Sequence[SampleRow], is_entire_table: bool) -> bool:
    labels = {index: cell.strip() for index, cell in enumerate(row.cells) if classify_cell(cell) == "text"}

    def has_sum() -> bool:
        return any(_is_column_sum(row, body, index, is_entire_table) for index in range(len(row.cells)))

    def is_gap(index: int) -> bool:
        return not row.get_cell(index) and all(other.get_cell(index) for other in body)

    if not labels:
        return len(body) > 1 and is_gap(0) and is_gap(1) and has_sum()
    index, label = next(iter(labels.items()))
    if not _TOTALS_LABEL.match(label) or any(other.get_cell(index) == label for other in body):
        return False  # A label that recurs is a category of the data.
    if is_value_column(body, index):
        return True
    if _TOTALS_LABEL.fullmatch(label):
        is_only_label = len(labels) == 1 and row.values[0] == label
        return has_sum() or (is_only_label and any(map(is_gap, range(len(body[-1].cells)))))
    return len(body) > 1 and len(labels) == 1 and not _STATISTIC_LABEL.match(label) and has_sum()


def _is_column_sum(row: SampleRow, body: Sequence[SampleRow], index: int, is_entire_table: bool) -> bool:
    """Return whether cell `index` of `row` can be the sum of its column, of which `body` may be only the end."""
    cells = [other.get_cell(index) for other in (*body, row)]
    numbers = [cell for cell in cells if classify_cell(cell) in ("number", "period")]
    if len(numbers) < 2 or numbers[-1] != cells[-1]:
        return False
    for decimal_mark in ".,":
        *addends, total = (_parse_number(number, decimal_mark) for number in numbers)
        if total and math.isclose(total, sum(addends), rel_tol=_SUM_TOLERANCE):
            return True
        if not is_entire_table and abs(total) > abs(sum(addends)):
            return True
    return False


def _parse_number(cell: str, decimal_mark: str) -> float:
    """Return the approximate value of `cell`, ignoring currency symbols and thousands separators, or NaN."""
    try:
        number = float(re.sub(rf"[^\d{decimal_mark}]", "", cell).replace(decimal_mark, "."))
    except ValueError:
        return math.nan
    return -number if "-" in cell or "(" in cell else number


def _is_note(row: SampleRow, body: Sequence[SampleRow], column_count: int, options: ReadOptions) -> bool:
    first_value = row.values[0]
    if classify_cell(first_value) != "text" or first_value in options.null_values:
        return False
    index = [cell.strip() for cell in row.cells].index(first_value)
    is_short = len(row.cells) < column_count and all(len(other.cells) > len(row.cells) for other in body)
    is_sparse = len(row.values) * 2 <= column_count and all(len(other.values) > len(row.values) for other in body)
    if not is_short and not is_sparse:
        return False
    is_separated = not row.is_adjacent_to(body[-1]) and (len(body) < 2 or body[-1].is_adjacent_to(body[-2]))
    word_count = len(first_value.split())
    if _NOTE.match(first_value) or (is_separated and (is_short or word_count > 1)):
        return True
    if first_value[0].isdigit():  # This is more likely a truncated or malformed data row.
        return False
    if is_value_column(body, index):
        return is_short or (len(row.values) == 1 and index == 0)
    is_long = word_count > (2 if is_short or first_value.endswith(".") else 5)
    is_sentence = is_long and all(len(other.get_cell(index).split()) * 2 < word_count for other in body)
    return is_sentence and len(row.values) == 1 and (is_short or column_count > 2)
