"""Decodes a sheet into a temporary file of cells, which is then read by row ranges.

A table's columns, and whether each has only text, depend on every row, so no batch can precede the last block.
"""

from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import RunnerError
from connectors.formats.excel.cells import format_column_letters, parse_block, resolve_positions
from connectors.formats.excel.threads import map_in_threads
from connectors.formats.excel.values import CELL_SCHEMA, ValueConverter
from connectors.formats.excel.workbook import Workbook
from connectors.formats.table_layout import SampleRow
from connectors.limits import MAX_COLUMNS, MAX_SPARSE_SHEET_CELLS, TOO_MANY_COLUMNS


def decode_cells(workbook: Workbook, name: str, decimal_mark: str, block_bytes: int) -> Iterator[pa.RecordBatch]:
    """Return the non-empty cells of the sheet `name` in batches of complete rows."""
    converter = ValueConverter(workbook, decimal_mark)
    blocks = map_in_threads(parse_block, workbook.iter_sheet_blocks(name, block_bytes))
    parts = (part for cells in resolve_positions(blocks) for part in converter.split_cells(cells))
    return filter(len, map_in_threads(converter.convert_cells, parts))


def slice_rows(cells: pa.RecordBatch, first_row: int, last_row: int) -> pa.RecordBatch:
    """Return the `cells` whose row is between `first_row` and `last_row`, inclusive."""
    start, end = pc.search_sorted(cells["row"], pa.array([first_row, last_row + 1], pa.int32())).to_pylist()
    return cells[start:end]


def list_row_texts(cells: pa.RecordBatch, column_numbers: Sequence[int]) -> list[str]:
    """Return the text of each of `column_numbers` in `cells`, which are those of one row. An empty cell gives ""."""
    texts = dict(zip(cells["column"].to_pylist(), cells["text"].to_pylist(), strict=True))
    return [texts.get(number, "") for number in column_numbers]


class _SpilledBlock(NamedTuple):
    offset: int
    size_bytes: int
    first_row: int
    last_row: int


class SpilledSheet:
    def __init__(self, batches: Iterator[pa.RecordBatch], temp_file: IO[bytes], name: str) -> None:
        """Write `batches` from `decode_cells` to `temp_file`. `name` is the location of the sheet in messages."""
        self._file, self.name = temp_file, name
        self._blocks: list[_SpilledBlock] = []
        column_numbers, cell_count = set(), 0
        for cells in batches:
            data, rows = cells.serialize(), cells["row"]
            self._blocks.append(_SpilledBlock(temp_file.tell(), len(data), rows[0].as_py(), rows[-1].as_py()))
            temp_file.write(data)
            column_numbers.update(cells["column"].unique().to_pylist())
            cell_count += len(cells)
        self.column_numbers: list[int] = sorted(column_numbers)
        """The columns that have a value."""
        self.last_row = self._blocks[-1].last_row if self._blocks else 0
        self._validate_extent(cell_count)

    def iter_cells(self, first_row: int, last_row: int, *, reverse: bool = False) -> Iterator[pa.RecordBatch]:
        """Yield the cells from `first_row` to `last_row`. `reverse` applies to the batches, not within them."""
        for block in reversed(self._blocks) if reverse else self._blocks:
            if block.last_row >= first_row and block.first_row <= last_row:
                self._file.seek(block.offset)
                cells = pa.ipc.read_record_batch(pa.py_buffer(self._file.read(block.size_bytes)), CELL_SCHEMA)
                if len(cells := slice_rows(cells, first_row, last_row)):
                    yield cells

    def iter_sample_rows(self, first_row: int, last_row: int, *, reverse: bool = False) -> Iterator[SampleRow]:
        for cells in self.iter_cells(first_row, last_row, reverse=reverse):
            for number in sorted(cells["row"].unique().to_pylist(), reverse=reverse):
                row = SampleRow(number, list_row_texts(slice_rows(cells, number, number), self.column_numbers))
                if row.values:
                    yield row

    def _validate_extent(self, cell_count: int) -> None:
        last_column = max(self.column_numbers, default=0)
        if self.last_row * last_column > max(MAX_SPARSE_SHEET_CELLS, 100 * cell_count):
            raise RunnerError(
                f"the sheet extends to row {self.last_row} and column {format_column_letters(last_column)}, but holds "
                f"only {cell_count:,} values. Clear the cells outside the table.",
                location=self.name,
            )
        if len(self.column_numbers) > MAX_COLUMNS:
            raise RunnerError(TOO_MANY_COLUMNS, location=self.name)
