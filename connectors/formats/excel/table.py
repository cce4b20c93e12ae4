"""Finds the table in a sheet, with the same header and footer decisions as for CSV."""

from collections.abc import Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from connectors.errors import RunnerError
from connectors.formats.base import ReadOptions
from connectors.formats.excel.cells import format_column_letters
from connectors.formats.excel.sheet import SpilledSheet
from connectors.formats.excel.values import CellKind
from connectors.formats.table_layout import (
    SAMPLE_ROW_COUNT,
    TableHeader,
    detect_header,
    find_footer,
)
from connectors.types.text_format import TextFormat

_CELL_ERRORS = {
    CellKind.UNCALCULATED: "the formula in {cell} has no saved value. Open the workbook in Excel and save it again.",
    CellKind.INVALID_DATE: "{cell} has a date or time format, but {text} is out of its range. Correct the value, or "
    "format the cell as a number.",
}


class SheetTable(Struct, frozen=True):
    name: str
    header: TableHeader
    column_numbers: Sequence[int]
    """The sheet column of each name of `header`, followed by the unnamed columns."""
    typed_column_numbers: set[int]
    """The columns whose type is inferred. The others are text."""
    first_row: int
    last_row: int
    warnings: Sequence[str]

    def format_location(self, row: int) -> str:
        return f"{self.name}:{row}"


def detect_table(sheet: SpilledSheet, options: ReadOptions) -> SheetTable:
    skipped_count = options.skip_rows or 0
    first_rows = [
        *sheet.iter_sample_rows(1, skipped_count),
        *islice(sheet.iter_sample_rows(skipped_count + 1, sheet.last_row), SAMPLE_ROW_COUNT),
    ]
    header = detect_header(first_rows, options, sheet.name)
    first_row = (header.row.line_number if header.row else skipped_count) + 1
    if header.row:
        for cells in sheet.iter_cells(first_row - 1, first_row - 1):
            for row, reason in find_cell_errors(cells).items():
                raise RunnerError(reason, location=f"{sheet.name}:{row}")
    if len(header.names) > len(sheet.column_numbers) and first_row <= sheet.last_row:
        raise RunnerError(
            f'"header" lists {len(header.names)} names, but only {len(sheet.column_numbers)} columns have values. '
            "Remove the names of the empty columns.",
            location=sheet.name,
        )

    sample_count = SAMPLE_ROW_COUNT + (options.skip_footer if isinstance(options.skip_footer, int) else 0)
    last_rows = list(islice(sheet.iter_sample_rows(first_row, sheet.last_row, reverse=True), sample_count))[::-1]
    is_entire_table = len(last_rows) < sample_count
    footer = find_footer(last_rows, len(header.names), options, sheet.name, is_entire_table=is_entire_table)
    last_row = last_rows[-footer.row_count].line_number - 1 if footer.row_count else sheet.last_row

    typed_column_numbers = set(sheet.column_numbers)
    if options.text_format == TextFormat():  # Otherwise the source sets a format with which to parse text cells.
        typed_column_numbers = {
            number
            for cells in sheet.iter_cells(first_row, last_row)
            for number in cells["column"].filter(pc.equal(cells["kind"], CellKind.TYPED)).unique().to_pylist()
        }
    warnings = (*header.warnings, *footer.warnings)
    return SheetTable(sheet.name, header, sheet.column_numbers, typed_column_numbers, first_row, last_row, warnings)


def find_cell_errors(cells: pa.RecordBatch) -> dict[int, str]:
    """Return an error message for the first invalid cell of each row, by row number."""
    errors: dict[int, str] = {}
    is_invalid = pc.greater(cells["kind"], pa.scalar(CellKind.TYPED, pa.int8()))
    for cell in cells.filter(is_invalid).to_pylist() if is_invalid.true_count else ():
        reference = f"{format_column_letters(cell['column'])}{cell['row']}"
        errors.setdefault(cell["row"], _CELL_ERRORS[cell["kind"]].format(cell=reference, text=cell["text"]))
    return errors
