"""Converts what pyarrow reads from a Parquet or Arrow file into batches and errors."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from connectors.batch.batch import Batch
from connectors.batch.projection import Projection
from connectors.batch.provenance import RowNumberProvenance
from connectors.errors import RunnerError, summarize_error
from connectors.formats.arrow_schema import find_range_index, read_field_infos
from connectors.storage.file import StoredFile
from connectors.types import arrays
from connectors.types.column import Column


@contextmanager
def translate_read_errors(file: StoredFile, format_label: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        cause = summarize_error(error).rstrip(".")
        message = f'cannot read the file as {format_label}: {cause}. If it has another format, set "format".'
        raise RunnerError(message, location=file.name) from error


class BatchBuilder:
    """Creates the batches of one file, with its field metadata and its pandas range index."""

    def __init__(self, schema: pa.Schema, row_count: int, projection: Projection) -> None:
        self._schema = schema
        self._field_infos = read_field_infos(schema)
        self._range_index = find_range_index(schema, row_count)
        self.header = schema.names + ([str(self._range_index.name)] if self._range_index else [])
        self._projected_names = projection.select_columns(self.header)
        self.stored_names = projection.select_columns(schema.names)

    def create_batch(self, record_batch: pa.RecordBatch | pa.Table, provenance: RowNumberProvenance) -> Batch:
        stored_columns = Batch.from_table(record_batch, provenance).columns
        row_count = record_batch.num_rows
        columns = {}
        for name in self._projected_names:
            if self._range_index and name not in stored_columns:
                columns[name] = Column(self._range_index.get_values(provenance.first_row_number - 1, row_count))
                continue
            values = stored_columns[name].values
            if values.type in (pa.string_view(), pa.binary_view()):  # Arrow cannot filter view arrays.
                values = arrays.normalize_layout(values)
            columns[name] = Column(values, field_info=self._field_infos.get(name))
        return Batch(columns, pa.arange(0, row_count), provenance, header=self.header)

    def create_empty_batch(self, provenance: RowNumberProvenance) -> Batch:
        stored_names = set(self.stored_names)
        schema = pa.schema([field for field in self._schema if field.name in stored_names])
        return self.create_batch(schema.empty_table(), provenance)
