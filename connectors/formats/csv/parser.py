"""Parses a block of CSV records with Arrow, and record by record if some may be invalid."""

import codecs
import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import stringzilla as sz
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.batch.provenance import RejectedRecord
from connectors.errors import RunnerError
from connectors.formats.base import ReadRequest
from connectors.formats.csv import diagnosis
from connectors.formats.csv.sniffer import CsvLayout
from connectors.formats.table_layout import HEADER_PADDING
from connectors.formats.text_blocks import TextBlock
from connectors.formats.text_encoding import is_utf8
from connectors.types import arrays
from connectors.types.column import Column, ColumnEncoding

WIDE_TABLE_COLUMN_COUNT = 100
_MAX_SEARCHED_WORDS = 10


class BlockParser(Struct, frozen=True):
    layout: CsvLayout
    request: ReadRequest

    def __call__(self, block: TextBlock, data: bytes) -> Batch:
        grammar = self.layout.grammar
        normalized = grammar.normalize(data)
        table = None
        if is_utf8(data) and grammar.has_valid_quoting(normalized):
            with suppress(pa.ArrowInvalid):
                table = self._parse_table(normalized)
        if table is not None and table.num_columns > WIDE_TABLE_COLUMN_COUNT:
            pa.default_memory_pool().release_unused()  # Arrow reserved the size of the block for each column.
        if table is None or self._needs_record_validation(table, normalized):
            batch = self._parse_records(block, data)
        else:
            batch = self._create_batch(table, pa.arange(0, table.num_rows), block)
        if grammar.delimiter != b"\t" and diagnosis.may_have_null_marker(data, self.layout, self.request.options):
            return replace(batch, warnings=(*batch.warnings, f"{block.name}: {diagnosis.NULL_MARKER_FOUND}"))
        return batch

    @property
    def _unnamed_columns(self) -> list[str]:
        """Temporary names for the trailing fields. A real name cannot be equal to them."""
        return [f"\0{index}" for index in range(len(self.layout.header.names), self.layout.field_count)]

    def _parse_table(self, data: bytes) -> pa.Table:
        grammar, names = self.layout.grammar, (*self.layout.header.names, *self._unnamed_columns)
        projected_names = self.request.projection.select_columns(self.layout.header.names) or names[:1]
        parsed_names = [*projected_names, *self._unnamed_columns]
        if not data or not names:
            return pa.table({name: pa.array([], pa.string()) for name in parsed_names})
        if data.endswith(grammar.delimiter):  # After a quoted cell, Arrow would read the last cell as "", not null.
            data += b"\n"
        skip_rows = 0
        if data.startswith(codecs.BOM_UTF8):  # Here U+FEFF belongs to the first cell, but Arrow would strip it.
            data, skip_rows = b"-\n" + data, 1
        return pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 4, skip_rows=skip_rows, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=grammar.delimiter.decode(),
                quote_char=grammar.quote.decode() or False,
                newlines_in_values=True,
                ignore_empty_lines=len(names) > 1,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(parsed_names, pa.string()),
                include_columns=parsed_names,
                null_values=grammar.null_cells,
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )

    def _needs_record_validation(self, table: pa.Table, normalized: bytes) -> bool:
        """Return whether the block may have a record that Arrow accepts, but that must be skipped or reported."""
        layout, options = self.layout, self.request.options
        if layout.grammar.delimiter == b"\t" and diagnosis.may_have_null_marker(normalized, layout, options):
            return True
        if layout.field_count < 2:
            return False
        if any(pc.any(pc.not_equal(table[name], "")).as_py() for name in self._unnamed_columns):
            return True
        may_have_empty_row = bool(layout.grammar.escape) or all(column.null_count for column in table.columns)
        if may_have_empty_row and layout.grammar.delimiter_only_pattern.search(b"\n" + normalized):
            return True
        may_have_merged_rows = diagnosis.may_have_merged_rows(normalized, table.num_rows, layout, options)
        return may_have_merged_rows or self._may_repeat_header(table, normalized)

    def _may_repeat_header(self, table: pa.Table, normalized: bytes) -> bool:
        header = self.layout.header
        if header.row is None:
            return False
        parsed_names = set(table.schema.names)
        for name, cell in zip(header.names, map(str.strip, header.row.cells), strict=False):
            if cell and name in parsed_names and not self.layout.grammar.escape:
                if all(sz.find(arrays.get_data_buffer(chunk), cell) < 0 for chunk in table[name].chunks):
                    return False
                return bool(pc.any(pc.equal(pc.utf8_trim(table[name], HEADER_PADDING), cell)).as_py())
        # The parsed columns are unnamed or masked, so the words of the names are searched for in the text.
        words = re.findall(r"\w+", " ".join(header.row.cells))[:_MAX_SEARCHED_WORDS]
        return re.search(r"\W+".join(words).encode(), normalized) is not None

    def _parse_records(self, block: TextBlock, data: bytes) -> Batch:
        layout, grammar, options = self.layout, self.layout.grammar, self.request.options
        valid_records: dict[int, bytes] = {}
        rejected_records: list[RejectedRecord] = []
        delimiter_only_rows = []
        for row, record in enumerate(block.record_pattern.findall(data)):
            normalized = grammar.normalize(record)
            content = normalized.strip(grammar.delimiter) if grammar.delimiter in normalized else normalized.strip()
            if layout.field_count > 1 and not content:
                if grammar.delimiter in record:
                    delimiter_only_rows.append(row)
            elif reason := diagnosis.find_file_error(record, normalized, layout, options):
                raise RunnerError(reason, location=block.format_location(row))
            elif reason := diagnosis.find_record_error(record, normalized, layout, options):
                rejected_records.append(block.reject_record(row, reason, record, self.request))
            else:
                valid_records[row] = (self._pad_record(normalized) if options.pads_rows else normalized) + b"\n"
        table = self._parse_table(b"".join(valid_records.values()))
        batch = self._create_batch(table, pa.array(list(valid_records), pa.int64()), block)
        warnings = list(batch.warnings)
        if delimiter_only_rows:
            warnings.append(
                f"{block.format_location(delimiter_only_rows[0])}: skipped {len(delimiter_only_rows):,} rows that "
                "contain only delimiters, starting at this line."
            )
        return replace(batch, rejected_records=rejected_records, warnings=warnings)

    def _pad_record(self, record: bytes) -> bytes:
        """Return `record` with exactly the expected number of fields."""
        grammar, field_count = self.layout.grammar, self.layout.field_count
        cells, padding = grammar.split_cells(record), grammar.delimiter + grammar.null_cells[0]
        return grammar.delimiter.join(cells[:field_count]) + padding * (field_count - len(cells))

    def _create_batch(self, table: pa.Table, row_indices: pa.Array, block: TextBlock) -> Batch:
        options, layout = self.request.options, self.layout
        text_format = options.text_format
        if layout.is_fully_quoted:
            text_format = replace(text_format, blank_is_null=True)
        ambiguous_format = replace(text_format, is_point_ambiguous=True)
        columns = {}
        for name, column in Batch.from_table(table, block).columns.items():
            cells = layout.grammar.escapes.unmask_column(column.values)
            if options.null_values:
                cells = arrays.mask_values(pc.is_in(cells, pa.array(options.null_values, pa.string())), cells)
            column_format = ambiguous_format if name in layout.ambiguous_columns else text_format
            columns[name] = Column(cells, ColumnEncoding.TEXT, column_format)
        for name in self._unnamed_columns:
            del columns[name]
        return Batch(
            columns,
            row_indices,
            block,
            has_dynamic_schema=not layout.field_count,
            header=layout.header.names,
            warnings=layout.warnings,
        )
