"""The layout decisions that CSV files and sheets share: the header, its column names, the title and the footer.

A reader passes its first rows to `detect_header`, its last rows to `find_footer`, and each row that contains the
first column name to `is_repeated_header`.
"""

import json
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from connectors.errors import RunnerError, truncate_value
from connectors.formats.base import ReadOptions
from connectors.formats.table_footer import FooterError, TableFooter, find_footer, may_end_footer
from connectors.formats.table_rows import SAMPLE_ROW_COUNT, SampleRow, collect_header_evidence, is_value
from connectors.formats.table_title import count_title_rows, format_line_range

__all__ = [
    "REPEATED_HEADER",
    "SAMPLE_ROW_COUNT",
    "UNNAMED_VALUE",
    "FooterError",
    "SampleRow",
    "TableFooter",
    "TableHeader",
    "detect_header",
    "find_footer",
    "is_repeated_header",
    "may_end_footer",
]

REPEATED_HEADER = (
    'the header is repeated here. Remove the line, or set "rejects" to write such records to a separate file.'
)
UNNAMED_VALUE = 'a trailing column has a value but no name. Name it in the file, or under "header".'
HEADER_PADDING = " \t\r\n\ufeff"
"""The characters that may surround a name in a repeated header. Concatenated files leave a byte order mark."""
_MAX_SUGGESTED_NAMES = 30


class TableHeader(Struct, frozen=True):
    names: tuple[str, ...]
    """The unique name of each column. A cell beyond them must be blank; otherwise report `UNNAMED_VALUE`."""
    row: SampleRow | None = None
    """The header row, below which the data starts. Without one, the data starts after `skip_rows`."""
    warnings: tuple[str, ...] = ()


def detect_header(rows: Sequence[SampleRow], options: ReadOptions, file_name: str) -> TableHeader:
    """Return the header of a table, or raise if it is missing or ambiguous.

    `rows` are the non-blank rows that `skip_rows` skips, followed by the next `SAMPLE_ROW_COUNT` non-blank rows.
    """
    skipped_count = sum(row.line_number <= options.skip_rows for row in rows) if options.skip_rows else 0
    skipped_rows, rows = rows[:skipped_count], rows[skipped_count:]
    if isinstance(options.header, tuple):
        return TableHeader(options.header)
    if options.header is False or not rows:
        column_count = max((len(row.cells) for row in (rows if options.pads_rows else rows[:1])), default=0)
        return TableHeader(tuple(f"column{index + 1}" for index in range(column_count)))
    warnings = _check_skipped_rows(skipped_rows, rows[0], file_name)
    if options.skip_rows is None and (title_count := count_title_rows(rows, options, file_name)):
        first_line, last_row = rows[0].line_number, rows[title_count - 1]
        rows = rows[title_count:]
        lines = format_line_range(first_line, last_row.line_number + last_row.line_count - 1)
        message = f"skipped a title on {lines}. The header is line {rows[0].line_number}."
        if options.is_copied:
            message = f'the copy keeps the title on {lines}. To remove it, set "skip_rows: auto" on the source.'
        warnings.append(f"{file_name}:{first_line}: {message}")
    location = f"{file_name}:{rows[0].line_number}"
    if options.header is None:
        _validate_not_data(rows, options, location)
    names = _name_columns(rows, location)
    warnings += (
        f'{file_name}: column {index + 1} has no name, so it is named "{name}".'
        for index, name in enumerate(names)
        if not rows[0].get_cell(index)
    )
    return TableHeader(names, rows[0], tuple(warnings))


def is_repeated_header(cells: Sequence[str], header: TableHeader) -> bool:
    """Return whether `cells` repeat the header row. A shorter row does so if it has the first two or more names."""
    if header.row is None or len(cells) < 2:
        return False
    names = (cell.strip(HEADER_PADDING) for cell in cells)
    return all(name == header.row.get_cell(index) for index, name in enumerate(names)) and any(map(str.strip, cells))


def _check_skipped_rows(skipped_rows: Sequence[SampleRow], header_row: SampleRow, file_name: str) -> list[str]:
    """Return a warning, or raise, if `skipped_rows` start with what looks like the header.

    `skip_rows` applies to every file of a source, including one without a title.
    """
    column_count = len(header_row.cells)
    has_same_width = {len(row.cells) for row in skipped_rows} == {column_count}
    if column_count < 2 or not has_same_width or len(skipped_rows[0].values) < column_count:
        return []
    message = '"skip_rows" skips what looks like the header. Use "skip_rows: auto" if only some files have a title.'
    location = f"{file_name}:{skipped_rows[0].line_number}"
    if any(map(is_value, header_row.cells)) and not any(map(is_value, skipped_rows[0].cells)):
        raise RunnerError(f'{message} If the column names are numbers, list them under "header".', location=location)
    return [f"{location}: {message}"]


def _validate_not_data(rows: Sequence[SampleRow], options: ReadOptions, location: str) -> None:
    """Raise if the first of `rows`, which would be the header, has values like those of the other rows."""
    value = next(filter(is_value, rows[0].values), None)
    if value is None:
        return
    # A cross table, as R and pandas write it, names every column except the first, which labels every row.
    is_cross_table = len(rows) > 1 and all(row.get_cell(0) for row in rows[1:]) and not rows[0].get_cell(0)
    if is_cross_table and len(rows[0].values) == rows[0].extent - 1:
        return
    cells = ["" if cell in options.null_values else cell for cell in rows[0].cells]
    if collect_header_evidence(SampleRow(rows[0].line_number, cells), rows[1:]).indicates_data:
        raise RunnerError(
            f"this line looks like data, not a header, because of {truncate_value(value)}. "
            'Set "header: false" on the source if the file has no header, or "header: true" if this line is the '
            'header. To name the columns, list the names under "header".',
            location=location,
        )


def _name_columns(rows: Sequence[SampleRow], location: str) -> tuple[str, ...]:
    """Return the names in the first of `rows`, without the trailing columns that are blank in all `rows`."""
    header_row = rows[0]
    column_count = len(header_row.cells)
    while column_count > 1 and not any(row.get_cell(column_count - 1) for row in rows):
        column_count -= 1
    names = tuple(header_row.get_cell(index) or f"column{index + 1}" for index in range(column_count))
    if len(set(names)) == len(names):
        return names
    repeated_name = Counter(names).most_common(1)[0][0]
    header_setting = 'the names under "header"'
    if column_count <= _MAX_SUGGESTED_NAMES:
        unique_names = [f"{name}_{index + 1}" if name in names[:index] else name for index, name in enumerate(names)]
        header_setting = f"'header: {json.dumps(unique_names, ensure_ascii=False)}'"
    raise RunnerError(
        f"the header repeats the name {truncate_value(repeated_name)}. Set {header_setting} and "
        f'"skip_rows: {header_row.line_number + header_row.line_count - 1}" on the source if this line is the header, '
        'or "header: false" if it is data.',
        location=location,
    )
