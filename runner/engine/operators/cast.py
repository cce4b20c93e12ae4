"""Casts columns to the types that a source pins, or to the schema of an existing file."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch, attribute_errors_to_column, set_column
from connectors.batch.projection import ALL_COLUMNS, Projection, project_columns
from connectors.batch.provenance import RejectedRecord
from connectors.errors import InvalidValueError, RunnerError
from connectors.formats.json.records import encode_json_objects
from connectors.types import json_text
from connectors.types.cast import cast_column, cast_losslessly
from connectors.types.column import Column, ColumnEncoding
from runner.engine.operators.field_tracking import track_expected_fields
from runner.engine.plan.context import TaskContext
from runner.engine.plan.operator import MapOperator
from runner.engine.plan.properties import PlanProperties
from runner.expressions.coercion import is_nil, to_utc_timestamps


class PinTypes(MapOperator, Struct, frozen=True, dict=True):
    """Casts columns to the types in the `columns` config of a source."""

    types: Mapping[str, pa.DataType]
    rejects_invalid_rows: bool
    """Whether a row that fails the cast becomes a rejected record instead of an error."""

    def find_input_column(self, name: str) -> str | None:
        return None if name.casefold() in map(str.casefold, self.types) else name

    def get_required_columns(self, downstream: Projection) -> Projection:
        return ALL_COLUMNS if self.rejects_invalid_rows else downstream | project_columns(self.types)

    def derive_properties(self, input_properties: PlanProperties) -> PlanProperties:
        return replace(input_properties, pinned_columns=frozenset(self.types))

    def process_batch(self, batch: Batch, context: TaskContext) -> Iterator[Batch]:
        track_expected_fields([(name,) for name in self.types], batch, context, ("columns",))
        rejected_records = list(batch.rejected_records)
        if self.rejects_invalid_rows and (reasons := dict(self._find_invalid_rows(batch, 0))):
            invalid_indices = pa.array(list(reasons))
            json_rows = encode_json_objects(batch.take(invalid_indices)).to_pylist()
            rejected_records += [
                RejectedRecord(batch.format_location(row_index), reason, json_row)
                for (row_index, reason), json_row in zip(reasons.items(), json_rows, strict=True)
            ]
            batch = batch.filter(pc.invert(pc.is_in(pa.arange(0, len(batch)), invalid_indices)))
        yield replace(batch.apply_with_error_location(self._cast_columns), rejected_records=rejected_records)

    def _find_invalid_rows(self, batch: Batch, start_row: int) -> Iterator[tuple[int, str]]:
        """Bisect `batch`, and yield the index (offset by `start_row`) and error message of each row that fails."""
        try:
            self._cast_columns(batch)
        except InvalidValueError as error:
            midpoint = len(batch) // 2
            if not midpoint:
                yield start_row, error.with_location("").message
                return
            yield from self._find_invalid_rows(batch.slice(0, midpoint), start_row)
            yield from self._find_invalid_rows(batch.slice(midpoint, len(batch)), start_row + midpoint)

    def _cast_columns(self, batch: Batch) -> Batch:
        is_json = batch.json_records is not None or any(
            column.encoding is ColumnEncoding.JSON for column in batch.columns.values()
        )
        batch = batch.materialize_columns()
        columns = dict(batch.columns)
        for name, type_ in self.types.items():
            actual_name = batch.find_column_name(name)
            if not actual_name and not batch.has_dynamic_schema:
                continue
            column = batch.get_column(name)
            with attribute_errors_to_column(name):
                values = _cast_to_pinned_type(column, type_)
            set_column(columns, actual_name or name, Column(values, is_padding=actual_name is None and not is_json))
        return replace(batch, columns=columns)


def _cast_to_pinned_type(column: Column, type_: pa.DataType) -> pa.Array:
    """Cast `column` to `type_`. If `type_` has a time zone, a timestamp without an offset is read as UTC."""
    has_time_zone = getattr(type_, "tz", None)
    if has_time_zone and (column.encoding is not ColumnEncoding.TYPED or pa.types.is_temporal(column.values.type)):
        column = Column(to_utc_timestamps(column))
    return cast_column(column, type_)


class CastToSchema(MapOperator, Struct, frozen=True, dict=True):
    """Gives appended rows the columns of `existing_file`, in the same order. A type of None accepts any value."""

    types: Mapping[str, pa.DataType | None]
    existing_file: str
    partition_columns: Sequence[str]
    hint: str = ""
    """Appended to the error message of a failed cast."""

    def get_required_columns(self, downstream: Projection) -> Projection:
        return ALL_COLUMNS

    def apply(self, batch: Batch, context: TaskContext) -> Batch:
        batch = batch.materialize_columns()
        schema_names = {batch.find_column_name(name) for name in (*self.types, *self.partition_columns)}
        for name, column in batch.columns.items():
            if name not in schema_names and (not batch.has_dynamic_schema or is_nil(column).false_count):
                raise RunnerError(
                    f'the column "{name}" is not in {self.existing_file}, so it cannot be appended. '
                    "Exclude the column, or write to a new directory."
                )
        columns = {name: batch.get_column(name) for name in self.partition_columns}
        for name, type_ in self.types.items():
            column = batch.find_column(name) or Column(pa.nulls(len(batch)))
            try:
                with attribute_errors_to_column(name):
                    columns[name] = column if type_ is None else self._cast_column(column, type_)
            except InvalidValueError as error:
                error.message += self.hint
                raise
        return batch.with_columns(columns)

    def _cast_column(self, column: Column, type_: pa.DataType) -> Column:
        if type_ == pa.string() and not _is_text(column):
            raise InvalidValueError(
                f"the value is not text, but the column is text in {self.existing_file}. "
                "Convert it with string() in a derive action."
            )
        field_info = column.field_info if column.values.type == type_ else None
        return Column(cast_losslessly(column, type_), field_info=field_info)


def _is_text(column: Column) -> bool:
    if column.encoding is ColumnEncoding.JSON:
        return bool(json_text.select_kind("string", column.values).null_count == is_nil(column).true_count)
    return (
        column.values.type in (pa.string(), pa.large_string())
        or column.values.null_count == len(column)
        or pa.types.is_interval(column.values.type)
        or pa.types.is_dictionary(column.values.type)
    )
