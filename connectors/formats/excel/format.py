"""Reads the table of a sheet as untyped text, like CSV. A column of only text cells is read as VARCHAR."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from tempfile import TemporaryFile

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.batch.provenance import RejectedRecord
from connectors.errors import RunnerError
from connectors.formats.base import ALL_SHEETS, ReadRequest
from connectors.formats.csv.parser import WIDE_TABLE_COLUMN_COUNT
from connectors.formats.excel.sheet import SpilledSheet, decode_cells, list_row_texts, slice_rows
from connectors.formats.excel.table import SheetTable, detect_table, find_cell_errors
from connectors.formats.excel.values import CELL_SCHEMA
from connectors.formats.excel.workbook import open_workbook
from connectors.formats.table_layout import HEADER_PADDING, REPEATED_HEADER, UNNAMED_VALUE, is_repeated_header
from connectors.interfaces import Partition
from connectors.limits import MAX_BATCH_CELLS
from connectors.storage.file import StoredFile
from connectors.types import arrays
from connectors.types.column import Column, ColumnEncoding


def list_sheets(file: StoredFile) -> list[str]:
    with open_workbook(file) as workbook:
        return workbook.list_sheets_with_data()


def plan_partitions(file: StoredFile, request: ReadRequest) -> Iterator[Partition]:
    options, block_bytes = request.options, request.partitioning.block_bytes
    with open_workbook(file, caches_strings=bool(options.selected_sheet)) as workbook:
        if options.sheet == ALL_SHEETS:
            names = [options.selected_sheet] if options.selected_sheet else workbook.list_sheets_with_data()
        else:
            names = [workbook.select_sheet(options.sheet)]
        for name in names:
            location = f"{file.name}[{name}]" if options.sheet == ALL_SHEETS else file.name
            with TemporaryFile() as temp_file:
                batches = decode_cells(workbook, name, options.text_format.decimal, block_bytes // 4)
                sheet = SpilledSheet(batches, temp_file, location)
                table = detect_table(sheet, options)
                for cells, first_row in _group_cells(sheet, table, block_bytes):
                    yield _SheetPartition(cells, first_row, table, request, has_dynamic_schema=len(names) > 1)


def _group_cells(sheet: SpilledSheet, table: SheetTable, block_bytes: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Yield the cells of `table` in at least one batch of about `block_bytes`, each with the row at which it starts."""
    if len(table.column_numbers) > WIDE_TABLE_COLUMN_COUNT:
        block_bytes *= 4  # Each column of a batch has a fixed cost.
    group, first_row = [pa.RecordBatch.from_pylist([], CELL_SCHEMA)], table.first_row
    for cells in sheet.iter_cells(table.first_row, table.last_row):
        if sum(member.nbytes for member in group) >= block_bytes:
            yield pa.concat_batches(group), first_row
            group, first_row = [], group[-1]["row"][-1].as_py() + 1
        group.append(cells)
    yield pa.concat_batches(group), first_row


class _SheetPartition(Struct, frozen=True):
    cells: pa.RecordBatch
    first_row: int
    table: SheetTable
    request: ReadRequest
    has_dynamic_schema: bool

    def read(self) -> Iterator[Batch]:
        column_count, row_numbers = len(self.table.column_numbers), self.cells["row"].unique()
        if not len(row_numbers):
            yield self._create_batch(self.cells, row_numbers)
            return
        if column_count == 1:  # As in CSV, a blank row is then a null.
            row_numbers = pa.arange(self.first_row, row_numbers[-1].as_py() + 1).cast(pa.int32())
        max_row_count = MAX_BATCH_CELLS // column_count
        for start in range(0, len(row_numbers), max_row_count):
            numbers = row_numbers[start : start + max_row_count]
            yield self._create_batch(slice_rows(self.cells, numbers[0].as_py(), numbers[-1].as_py()), numbers)

    def _create_batch(self, cells: pa.RecordBatch, row_numbers: pa.Array) -> Batch:
        table, options = self.table, self.request.options
        errors = self._find_row_errors(cells)
        rejected_records = [self._reject_row(cells, row, errors[row]) for row in sorted(errors)]
        if errors:
            row_numbers = row_numbers.filter(pc.invert(pc.is_in(row_numbers, pa.array(list(errors), pa.int32()))))
        names = table.header.names
        numbers_by_name = dict(zip_longest(names, table.column_numbers[: len(names)], fillvalue=0))
        selected_names = self.request.projection.select_columns(names) or names[:1]
        column_numbers = [numbers_by_name[name] for name in selected_names]
        columns = {}
        for name, texts in zip(selected_names, _pivot_cells(cells, row_numbers, column_numbers), strict=True):
            if options.null_values:
                texts = arrays.mask_values(pc.is_in(texts, pa.array(options.null_values, pa.string())), texts)
            is_typed = numbers_by_name[name] in table.typed_column_numbers
            columns[name] = Column(texts, ColumnEncoding.TEXT, options.text_format) if is_typed else Column(texts)
        return Batch(
            columns,
            row_numbers.cast(pa.int64()),
            table,
            has_dynamic_schema=self.has_dynamic_schema or not names,
            header=names,
            rejected_records=rejected_records,
            warnings=table.warnings,
        )

    def _find_row_errors(self, cells: pa.RecordBatch) -> dict[int, str]:
        """Return the reason why each invalid row of `cells` cannot be read, by row number."""
        header, column_numbers = self.table.header, self.table.column_numbers
        errors: dict[int, str] = {}
        if unnamed_numbers := column_numbers[len(header.names) :]:
            unnamed_cells = cells.filter(pc.greater_equal(cells["column"], unnamed_numbers[0]))
            has_value = pc.invert(pc.utf8_is_space(unnamed_cells["text"]))
            errors |= dict.fromkeys(unnamed_cells["row"].filter(has_value).to_pylist(), UNNAMED_VALUE)
        if header.row and len(header.names) > 1:
            index = next(index for index, cell in enumerate(header.row.cells) if cell.strip())
            column = cells.filter(pc.equal(cells["column"], pa.scalar(column_numbers[index], pa.int32())))
            has_name = pc.equal(pc.utf8_trim(column["text"], HEADER_PADDING), header.row.get_cell(index))
            for row in column["row"].filter(has_name).to_pylist():
                if is_repeated_header(list_row_texts(slice_rows(cells, row, row), column_numbers), header):
                    errors[row] = REPEATED_HEADER
        return errors | find_cell_errors(cells)

    def _reject_row(self, cells: pa.RecordBatch, row: int, reason: str) -> RejectedRecord:
        """Return `row` as a rejected CSV record, or raise `reason` if the source does not collect rejects."""
        location = self.table.format_location(row)
        if not self.request.options.collects_rejects:
            raise RunnerError(reason, location=location)
        record = io.StringIO()
        csv.writer(record).writerow(list_row_texts(slice_rows(cells, row, row), self.table.column_numbers))
        return RejectedRecord(location, reason, record.getvalue().removesuffix("\r\n"))


def _pivot_cells(cells: pa.RecordBatch, row_numbers: pa.Array, column_numbers: Sequence[int]) -> list[pa.Array]:
    """Return the texts of each of `column_numbers`, with one element for each of `row_numbers`."""
    row_count = len(row_numbers)
    if not row_count:
        return [pa.array([], pa.string())] * len(column_numbers)
    row_indices = pc.index_in(cells["row"], row_numbers)
    column_indices = pc.index_in(cells["column"], pa.array(column_numbers, pa.int32()))
    positions = pc.add(pc.multiply(column_indices, pa.scalar(row_count, pa.int32())), row_indices)
    cell_indices = pc.inverse_permutation(positions, max_index=row_count * len(column_numbers) - 1)
    return [
        cells["text"].take(cell_indices.slice(index * row_count, row_count)) for index in range(len(column_numbers))
    ]
