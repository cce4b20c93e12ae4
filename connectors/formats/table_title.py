"""Finds the header of a table below a title or notes, and raises if more than one line could be the header."""

import json
from collections.abc import Sequence
from itertools import pairwise

from connectors.errors import RunnerError
from connectors.formats.base import ReadOptions
from connectors.formats.table_rows import SampleRow, classify_cell, collect_header_evidence, is_value


def count_title_rows(rows: Sequence[SampleRow], options: ReadOptions, file_name: str) -> int:
    """Return the number of `rows` that precede the header. Raise if that is ambiguous."""
    if not rows or not rows[0].values:
        return 0
    index = _find_wider_row(rows)
    if index is None:
        if options.header is None and not options.skip_title and _has_second_header(rows):
            raise create_ambiguity_error(rows[0], rows[1], file_name)
        return 0
    notes, candidate, rows_below = rows[:index], rows[index], rows[index + 1 :]
    if any(_is_same_shape(*pair) and is_value(pair[1].values[0]) for pair in pairwise(notes)):
        return 0  # These are data rows, so `candidate` is an invalid or a fuller row of the same table.
    evidence = collect_header_evidence(candidate, rows_below)
    is_padded = len(notes[0].cells) >= candidate.extent
    if evidence.indicates_data:
        is_phrase = options.header is None and candidate.extent > 2 and " " in notes[0].values[0]
        if (is_phrase or not is_padded) and rows_below and all(len(note.values) == 1 for note in notes):
            raise _create_missing_header_error(notes[0], candidate, file_name)
        return 0
    if evidence.indicates_header:
        is_certain = _are_notes(notes, candidate) and not (is_padded and _is_mostly_named(notes[0], candidate))
    elif is_padded and (_is_mostly_named(notes[0], candidate) or _has_unnamed_index(notes[0], candidate)):
        return 0
    else:
        is_certain = not evidence.value_count and _has_title_layout(notes, candidate, bool(rows_below))
    is_certain = is_certain and not _fits_rows(notes[0], rows_below)
    if is_certain or (options.skip_title and rows_below and not evidence.value_count):
        return index
    if rows_below and not (is_padded and evidence.value_count):
        raise create_ambiguity_error(notes[0], candidate, file_name)
    return 0


def format_line_range(first_line: int, last_line: int) -> str:
    return f"line {first_line}" if first_line == last_line else f"lines {first_line} to {last_line}"


def _find_wider_row(rows: Sequence[SampleRow]) -> int | None:
    """Return the index of the first row that has more values than those above it, and spans the rows below it."""
    first_row = rows[0]
    max_value_count = len(first_row.values)
    is_indexed = max_value_count > 1 and max_value_count == len(first_row.cells) - 1 and not first_row.get_cell(0)
    if max_value_count + is_indexed >= max(len(row.cells) for row in rows):
        return None
    extents = [row.extent for row in rows]
    for index, row in enumerate(rows):
        rows_below, value_count = rows[index + 1 :], len(row.values)
        spans_table = sum(extent > len(row.cells) for extent in extents[index + 1 :]) * 2 <= len(rows_below)
        if index == 0 and spans_table and value_count >= max(extents):
            return None
        if value_count > max_value_count and spans_table and value_count * 2 > max(extents[index : index + 3]):
            first_shape_count = sum(len(below.cells) == len(first_row.cells) for below in rows_below)
            is_invalid_row = row.extent > len(first_row.cells) and first_shape_count * 2 > len(rows_below)
            return None if is_invalid_row else index
        max_value_count = max(max_value_count, value_count)
    return None


def _has_second_header(rows: Sequence[SampleRow]) -> bool:
    """Return whether the second row, which is as wide as the first, also consists of column names."""
    if len(rows) < 3 or not all(classify_cell(cell) == "text" for cell in rows[1].cells[: rows[0].extent]):
        return False
    names = rows[1].values
    if len(set(names)) < max(2, rows[0].extent) or names == rows[0].values or rows[1].extent > len(rows[0].cells):
        return False
    name_count = collect_header_evidence(rows[1], rows[2:]).name_count
    is_prose = rows[0].cells[-1].startswith(" ") and not rows[1].cells[-1].startswith(" ")
    if is_prose or (not rows[1].is_adjacent_to(rows[0]) and rows[2].is_adjacent_to(rows[1])):
        return name_count > 0
    return name_count > 1 and len(rows) > 3


def _is_same_shape(upper: SampleRow, lower: SampleRow) -> bool:
    return lower.is_adjacent_to(upper) and len(upper.values) > 1 and len(lower.values) > 1


def _are_notes(rows: Sequence[SampleRow], header: SampleRow) -> bool:
    """Return whether none of `rows` can be a data row, or a part of a table or of a two-line `header`."""
    unmarked = [row for row in rows if not _is_marked(row)]
    for row in unmarked:
        first_value, *other_values = row.values
        if classify_cell(first_value) == "number" or (other_values and is_value(first_value)):
            return False
        has_group_names = bool(other_values) and row.extent > len(row.values)
        if has_group_names and header.is_adjacent_to(row):
            return False
    is_word_list = all(len(row.values) == len(row.values[0].split()) == 1 for row in unmarked)
    return not any(
        _is_same_shape(upper, lower) or (is_word_list and lower.is_adjacent_to(upper) and not is_value(lower.values[0]))
        for upper, lower in pairwise(unmarked)
    )


def _fits_rows(row: SampleRow, rows_below: Sequence[SampleRow]) -> bool:
    """Return whether `row` has several names, and most of `rows_below` have no value beyond them."""
    return len(row.values) > 1 and sum(below.extent <= row.extent for below in rows_below) * 2 > len(rows_below)


def _is_marked(row: SampleRow) -> bool:
    return row.values[0].startswith("#") or row.values[0].endswith(":")


def _is_mostly_named(row: SampleRow, candidate: SampleRow) -> bool:
    return len(row.values) * 2 > candidate.extent and not row.values[0].endswith(":")


def _has_unnamed_index(row: SampleRow, candidate: SampleRow) -> bool:
    """Return whether `row` starts with blank cells and names the last column, as the header of a data frame does."""
    return not row.get_cell(0) and (row.extent == candidate.extent or len(row.values) > 1)


def _has_title_layout(notes: Sequence[SampleRow], candidate: SampleRow, has_rows_below: bool) -> bool:
    """Return whether the layout alone shows that `notes` are a title, in a table whose cells are all text."""
    is_prose = any(cell.startswith(" ") or (cell[:1].isdigit() and not is_value(cell)) for cell in candidate.cells)
    if is_prose or not _are_notes(notes, candidate) or any(len(note.values) * 2 > candidate.extent for note in notes):
        return False
    if candidate.is_adjacent_to(notes[-1]) and len(notes[-1].values) > 1 and not _is_marked(notes[-1]):
        return False  # It may be a header whose last columns have no names.
    indications = (
        candidate.extent > 2,
        not candidate.is_adjacent_to(notes[-1]),
        len(notes[0].cells) >= candidate.extent or " " in notes[0].values[0],
    )
    return sum(indications) >= (2 if has_rows_below else 3)


def create_ambiguity_error(first_row: SampleRow, candidate: SampleRow, file_name: str) -> RunnerError:
    line = candidate.line_number
    message = (
        f'the header could be this line or line {line}. Set "skip_rows: {line - 1}" on the source if it is line '
        f'{line} and no line above it is data, or "skip_rows: 0" if it is this line.'
    )
    if (
        candidate.is_adjacent_to(first_row)
        and 1 < len(first_row.values) == len(first_row.cells) == candidate.extent - 1
    ):
        names = json.dumps(["column1", *first_row.values], ensure_ascii=False)
        message += f" If it lacks the first name, as R writes it, set 'header: {names}' and \"skip_rows: {line - 1}\"."
    return RunnerError(message, location=f"{file_name}:{first_row.line_number}")


def _create_missing_header_error(title: SampleRow, first_data_row: SampleRow, file_name: str) -> RunnerError:
    line = first_data_row.line_number
    return RunnerError(
        f'this looks like a title above a table without a header. Set "skip_rows: {line - 1}" and "header: false" '
        f'on the source if the data starts on line {line}, or "skip_rows: 0" if this line is the header.',
        location=f"{file_name}:{title.line_number}",
    )
