"""The batch of rows that sources, operators and sinks exchange."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field
from msgspec.structs import replace

from connectors.batch.projection import Projection
from connectors.batch.provenance import ConcatenatedProvenance, Provenance, RejectedRecord
from connectors.errors import BatchTooLargeError, InvalidValueError, RunnerError, suggest_name
from connectors.types import arrays, json_text
from connectors.types.column import Column, ColumnEncoding


def match_name(name: str, available_names: Collection[str]) -> str | None:
    """Return `name` if it is available, or else the only one of `available_names` that differs from it by case."""
    if name in available_names:
        return name
    matches = [candidate for candidate in available_names if candidate.casefold() == name.casefold()]
    return matches[0] if len(matches) == 1 else None


def validate_unique_names(names: Sequence[str], location: str) -> None:
    if len(set(names)) < len(names):
        duplicate = next(name for name in names if names.count(name) > 1)
        raise RunnerError(
            f'two columns are named "{duplicate}". Rename one of them; in a query, use AS.', location=location
        )


class Batch(Struct, frozen=True):
    """Columns of equal length, with the location of each row.

    A batch of JSON objects extracts keys into `columns` lazily, and is in one of these states:

    - Columns only: `json_records` is None, as for every other format. `columns` has all required columns.
    - Records: `json_records` has the original objects, and `columns` has only the keys that were required by name.
      `find_column` extracts any other key on demand, and a JSON writer copies the original text.
    - Deferred keys: like records, but `deferred_projection` lists keys that are required only for the rows that pass
      a filter. `materialize_deferred_columns` extracts them, and drops the records unless all columns are required.
    - All keys extracted: like records, but `has_all_keys` is set, so `materialize_columns` need not parse the objects
      again. Selecting rows clears the flag, since the remaining rows may have fewer keys, or another key order.

    An operator that adds or changes a column must first call `materialize_columns`, or use `with_columns`. Both
    return a batch with columns only; otherwise a JSON writer would copy the stale records.
    """

    columns: dict[str, Column]
    row_indices: pa.Array
    """The index of each row in `provenance`."""
    provenance: Provenance
    json_records: pa.Array | None = None
    has_dynamic_schema: bool = False
    """Whether other batches of the same source may have other columns."""
    header: Sequence[str] = ()
    """The column names at the source, including unread ones, for suggestions in error messages."""
    hidden_columns: dict[str, Column] = field(default_factory=dict)
    """Internal columns that are not written, such as the key of a split."""
    rejected_records: Sequence[RejectedRecord] = ()
    warnings: Sequence[str] = ()
    deferred_projection: Projection | None = None
    has_all_keys: bool = False

    @staticmethod
    def from_table(table: pa.Table | pa.RecordBatch, provenance: Provenance) -> Batch:
        validate_unique_names(table.schema.names, provenance.name)
        columns = {
            name: Column(_combine_chunks(values))
            for name, values in zip(table.schema.names, table.columns, strict=True)
        }
        return Batch(columns=columns, row_indices=pa.arange(0, table.num_rows), provenance=provenance)

    def __len__(self) -> int:
        return len(self.row_indices)

    @property
    def nbytes(self) -> int:
        """The estimated size of the rows. Dictionaries count as decoded, as they are in most outputs."""
        size_bytes = sum(
            column.values.nbytes + len(column) * arrays.measure_dictionary_values(column.values)
            for column in self.columns.values()
        )
        if self.json_records is not None and not self.has_all_keys:
            size_bytes += self.json_records.nbytes
        return int(size_bytes)

    def find_column_name(self, name: str) -> str | None:
        """Resolve `name` to a key of `columns`, ignoring case except for JSON keys."""
        column_name = match_name(name, self.columns)
        if column_name is None or column_name == name:
            return column_name
        return None if self.columns[column_name].encoding is ColumnEncoding.JSON else column_name

    def find_column(self, name: str) -> Column | None:
        if self.json_records is not None and name not in self.columns:
            return Column(json_text.extract_fields(self.json_records, [name])[name], ColumnEncoding.JSON)
        column_name = self.find_column_name(name)
        return None if column_name is None else self.columns[column_name]

    def get_column(self, name: str) -> Column:
        """Return the column `name`. If it is missing, return nulls for a dynamic schema, and otherwise raise."""
        column = self.find_column(name)
        if column is None and not self.has_dynamic_schema:
            raise RunnerError(f'no field "{name}" in {self.provenance.name}.{suggest_name(name, self.candidate_names)}')
        return Column(pa.nulls(len(self), pa.string()), ColumnEncoding.JSON) if column is None else column

    @property
    def present_names(self) -> list[str]:
        """The column names, excluding requested JSON keys that no row has."""
        return [
            name
            for name, column in self.columns.items()
            if not (
                self.has_dynamic_schema
                and column.encoding is ColumnEncoding.JSON
                and column.values.null_count == len(self)
            )
        ]

    @property
    def candidate_names(self) -> list[str]:
        """The names to suggest for a misspelled column."""
        return [*self.header, *self.present_names]

    def materialize_columns(self) -> Batch:
        """Return the batch with a column for every required key of `json_records`, and without the records."""
        if self.json_records is None or (self.deferred_projection and not self.deferred_projection.all_columns):
            return self.materialize_deferred_columns()
        columns = self.columns
        if not self.has_all_keys:
            columns = create_json_columns(json_text.extract_all_fields(self.json_records))
        return replace(self, columns=columns, json_records=None, deferred_projection=None)

    def materialize_deferred_columns(self) -> Batch:
        """Return the batch with a column for each key that `deferred_projection` postponed until after a filter."""
        if self.deferred_projection is None:
            return self
        fields = json_text.extract_fields(
            self.json_records, sorted(self.deferred_projection.deferred_names - self.columns.keys())
        )
        columns = self.columns | create_json_columns(fields)
        return replace(
            self,
            columns=columns,
            json_records=self.json_records if self.deferred_projection.all_columns else None,
            deferred_projection=None,
        )

    def with_columns(self, columns: dict[str, Column]) -> Batch:
        """Return the same rows and hidden columns with exactly `columns`, and with no other state."""
        return Batch(
            columns=columns,
            row_indices=self.row_indices,
            provenance=self.provenance,
            hidden_columns=self.hidden_columns,
        )

    def take(self, indices: pa.Array) -> Batch:
        return self._transform_arrays(lambda values: values.take(indices))

    def filter(self, mask: pa.Array) -> Batch:
        if mask.true_count == len(self):
            return self
        if mask.true_count > 0.9 * len(self):  # Arrow's filter copies each run of selected rows at once.
            return self._transform_arrays(lambda values: values.filter(mask))
        return self.take(pc.indices_nonzero(mask))

    def slice(self, start: int, row_count: int) -> Batch:
        return self._transform_arrays(lambda values: values.slice(start, row_count))

    def to_table(self) -> pa.Table:
        return pa.table({name: column.values for name, column in self.columns.items()})

    def format_location(self, index: int) -> str:
        return self.provenance.format_location(self.row_indices[index].as_py())

    def apply_with_error_location[T](self, function: Callable[[Batch], T]) -> T:
        """Return `function(self)`, which must process each row independently.

        If it raises `InvalidValueError`, bisect to the first invalid row, and raise its error with its location.
        """

        def process_range(start: int, row_count: int) -> T:
            return function(self.slice(start, row_count))

        try:
            return function(self)
        except InvalidValueError as error:
            failure = arrays.find_first_failure(len(self), process_range, InvalidValueError) if len(self) else None
            if failure is None:
                raise error.with_location(self.provenance.name) from None
            row_index, row_error = failure
            raise row_error.with_location(self.format_location(row_index)) from None

    def map_columns[T](self, function: Callable[[str, Column], T]) -> dict[str, T]:
        """Call `function` with each name and column, attributing an `InvalidValueError` to that column."""
        results = {}
        for name, column in self.columns.items():
            with attribute_errors_to_column(name):
                results[name] = function(name, column)
        return results

    def _transform_arrays(self, select_rows: Callable[[pa.Array], pa.Array]) -> Batch:
        """Apply `select_rows` once to each distinct array. The result has no rejected records and no warnings."""
        all_columns = (*self.columns.values(), *self.hidden_columns.values())
        arrays_by_id = {id(column.values): column.values for column in all_columns}
        results_by_id = {array_id: select_rows(values) for array_id, values in arrays_by_id.items()}

        def replace_arrays(columns: dict[str, Column]) -> dict[str, Column]:
            return {name: column.with_values(results_by_id[id(column.values)]) for name, column in columns.items()}

        return Batch(
            columns=replace_arrays(self.columns),
            row_indices=select_rows(self.row_indices),
            provenance=self.provenance,
            json_records=None if self.json_records is None else select_rows(self.json_records),
            has_dynamic_schema=self.has_dynamic_schema,
            header=self.header,
            hidden_columns=replace_arrays(self.hidden_columns),
            deferred_projection=self.deferred_projection,
        )


@contextmanager
def attribute_errors_to_column(name: str | None) -> Iterator[None]:
    try:
        yield
    except InvalidValueError as error:
        error.column = name if error.column is None else error.column
        raise


def set_column(columns: dict[str, Column], name: str, column: Column) -> None:
    """Replace `columns[name]` at its position, or append it. A JSON key that the first row lacks is appended.

    Otherwise its position would depend on whether a later row of the same batch has that key.
    """
    if name in columns and find_first_present_row(columns[name]):
        del columns[name]
    columns[name] = column


def find_first_present_row(column: Column) -> int:
    """Return the index of the first row that has a JSON column's key, or the row count if none has it.

    Returns 0 for a column with another encoding.
    """
    if column.encoding is not ColumnEncoding.JSON or not column.values.null_count:
        return 0
    return len(column) if (index := column.values.is_valid().index(True).as_py()) < 0 else int(index)


def split_if_too_large[T](batch: Batch, process: Callable[[Batch], Iterable[T]]) -> Iterator[T]:
    """Yield from `process(batch)`. If that raises `BatchTooLargeError`, process each half instead."""
    try:
        yield from process(batch)
    except BatchTooLargeError:
        if not (half := len(batch) // 2):
            raise
        first_half = replace(batch.slice(0, half), rejected_records=batch.rejected_records, warnings=batch.warnings)
        yield from split_if_too_large(first_half, process)
        yield from split_if_too_large(batch.slice(half, len(batch)), process)


def locate_row(batches: Iterable[Batch], row_index: int) -> str | None:
    """Return the location of the row at `row_index` in the concatenation of `batches`."""
    for batch in batches:
        if row_index < len(batch):
            return batch.format_location(row_index)
        row_index -= len(batch)
    return None


def concat_batches(batches: Sequence[Batch]) -> Batch:
    """Concatenate `batches`, which must have the same layout."""
    first_batch = batches[0]
    if len(batches) == 1:
        return first_batch
    has_records = first_batch.json_records is not None
    return Batch(
        columns=_concat_columns([batch.columns for batch in batches]),
        row_indices=pa.arange(0, sum(map(len, batches))),
        provenance=ConcatenatedProvenance([(batch.provenance, batch.row_indices) for batch in batches]),
        json_records=pa.concat_arrays([batch.json_records for batch in batches]) if has_records else None,
        has_dynamic_schema=first_batch.has_dynamic_schema,
        header=first_batch.header,
        hidden_columns=_concat_columns([batch.hidden_columns for batch in batches]),
        rejected_records=[record for batch in batches for record in batch.rejected_records],
        warnings=[warning for batch in batches for warning in batch.warnings],
        deferred_projection=first_batch.deferred_projection,
        has_all_keys=all(batch.has_all_keys for batch in batches),
    )


def _concat_columns(groups: Sequence[dict[str, Column]]) -> dict[str, Column]:
    return {
        name: column.with_values(pa.concat_arrays([group[name].values for group in groups]))
        for name, column in groups[0].items()
    }


def combine_small_batches(batches: Iterable[Batch], target_bytes: int) -> Iterator[Batch]:
    """Concatenate adjacent `batches` up to about `target_bytes`, since each batch has a fixed processing cost."""
    return map(concat_batches, group_batches(batches, target_bytes))


def group_batches(batches: Iterable[Batch], target_bytes: int) -> Iterator[list[Batch]]:
    """Yield groups of adjacent `batches` that have the same layout, of up to about `target_bytes` each."""
    group: list[Batch] = []
    layout, group_bytes = None, 0
    for batch in batches:
        next_layout = [
            (name, column.encoding, column.text_format, column.values.type, column.field_info)
            for name, column in batch.columns.items()
        ]
        if group and (next_layout != layout or (batch.json_records is None) != (group[0].json_records is None)):
            yield group
            group, group_bytes = [], 0
        group.append(batch)
        layout, group_bytes = next_layout, group_bytes + batch.nbytes + 8 * len(batch)
        if group_bytes >= target_bytes:
            yield group
            group, group_bytes = [], 0
    if group:
        yield group


def create_json_columns(fields: dict[str, pa.Array]) -> dict[str, Column]:
    return {name: Column(values, ColumnEncoding.JSON) for name, values in fields.items()}


def _combine_chunks(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(values, pa.ChunkedArray):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
