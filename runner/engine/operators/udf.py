"""Operators that call a user-defined function and cast its results to the declared schema."""

import pickle
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from functools import cached_property
from itertools import chain, islice, repeat
from operator import itemgetter
from types import GeneratorType
from typing import Any

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch, attribute_errors_to_column, concat_batches
from connectors.batch.projection import ALL_COLUMNS, Projection
from connectors.errors import InvalidValueError, RunnerError, truncate_value
from connectors.limits import MIB
from connectors.types import arrays
from connectors.types.column import Column
from connectors.types.python import cast_to_declared_type, from_python_with_type, to_python
from runner.engine.plan.context import ExpectedField, TaskContext
from runner.engine.plan.operator import MapOperator
from runner.engine.plan.properties import PlanProperties, ResourceRequest
from runner.engine.workers.udf_loader import FunctionReference, create_user_code_error

_DEFAULT_INPUT_ROWS = 4096  # Rows converted to Python objects at a time; more would not fit in the CPU cache.
_INITIAL_BUFFERED_ROWS = 64  # Small, because the size of a returned row is not yet known.
_MAX_BUFFERED_VALUES = 1 << 14
_DEFAULT_BLOCK_BYTES = 2 * MIB
_FLAT_MAP_RESULT = "a dict, an iterable of dicts, or None"
_MAP_BATCHES_RESULT = "a pyarrow Table, an iterable of them, or None"

type UserFunction = Callable[[Any], Any]


class BatchingOptions(Struct, frozen=True):
    input_rows: int | None
    output_rows: int | None
    output_bytes: int | None
    keep_boundaries: bool


class UdfOperator(MapOperator, Struct, frozen=True, dict=True):
    code: FunctionReference
    schema: Mapping[str, pa.DataType]
    batching: BatchingOptions
    resources: ResourceRequest = ResourceRequest()

    def get_required_columns(self, downstream: Projection) -> Projection:
        return ALL_COLUMNS

    def derive_properties(self, input_properties: PlanProperties) -> PlanProperties:
        return PlanProperties()

    def call_function(self, function: UserFunction, batch: Batch, context: TaskContext) -> Iterator[Batch | None]:
        """Yield the results of `function` for `batch`. None marks a boundary that no output block may cross."""
        raise NotImplementedError

    def process_batch(self, batch: Batch, context: TaskContext) -> Iterable[Batch]:
        if len(batch):
            is_task_backend = (self.resources.backend or "").endswith("task")
            function = self.code.load_callable(reuse_instance=not is_task_backend)
            yield from self._repartition_outputs(self.call_function(function, batch, context))
        # An empty batch carries the schema, in case the function returned no rows.
        empty_columns = {name: Column(pa.nulls(0, type_)) for name, type_ in self.schema.items()}
        yield Batch(empty_columns, batch.row_indices[:0], batch.provenance)

    def _repartition_outputs(self, outputs: Iterable[Batch | None]) -> Iterator[Batch]:
        """Concatenate and slice `outputs` into blocks of the configured size."""
        pending_batches: list[Batch] = []
        row_count = size_bytes = 0
        for output in chain(outputs, [None]):
            if output is not None:
                pending_batches.append(output)
                row_count += len(output)
                size_bytes += output.nbytes
            block_rows = self._compute_block_rows(row_count, size_bytes)
            ready_rows = row_count if output is None else row_count - row_count % block_rows
            if not ready_rows:
                continue
            combined = concat_batches(pending_batches)
            for start in range(0, ready_rows, block_rows):
                yield combined.slice(start, block_rows)
            remaining_rows = row_count - ready_rows
            pending_batches = [combined.slice(ready_rows, remaining_rows)] if remaining_rows else []
            size_bytes = size_bytes * remaining_rows // row_count
            row_count = remaining_rows

    def _compute_block_rows(self, row_count: int, size_bytes: int) -> int:
        """Return the row count of a full output block, given that `row_count` rows take `size_bytes`."""
        max_rows, max_bytes = self.batching.output_rows, self.batching.output_bytes
        if max_rows and not max_bytes:
            return max_rows
        rows_within_bytes = max(1, (max_bytes or _DEFAULT_BLOCK_BYTES) * row_count // (size_bytes + 1))
        return min(max_rows or row_count + 1, rows_within_bytes)

    def _track_column(
        self, name: str, inputs: Batch, context: TaskContext, get_other_names: Callable[[], Iterable[str] | None]
    ) -> None:
        """Record whether the function returned the column `name`. `get_other_names` returns None if it did."""
        field = ExpectedField(name, ("schema", name), True, 'the function never returns the column "{}".')
        context.track_expected_field(field, inputs.provenance.name, get_other_names)

    def _create_result_error(self, result: Any, expected: str, location: str = "") -> RunnerError:
        return RunnerError(
            f"{self.code} returned the {type(result).__name__} {truncate_value(result)}. It must return {expected}.",
            location=location,
        )


class _RowBuffer:
    """The values of the rows that a function has returned, in row-major order.

    They are extracted from each dict immediately, because the function may mutate the dict afterwards.
    """

    def __init__(self, operator: FlatMapOperator, max_rows: int) -> None:
        self.row_ends: list[int] = []
        """The number of buffered rows after each completed input row."""
        self._code = operator.code
        self._names = list(operator.schema)
        self._width = len(self._names)
        self._mutable_offsets = [index - self._width for index in operator.mutable_column_indices]
        self._max_rows = max_rows
        self._values: list[Any] = []
        self._get_values = itemgetter(*self._names)
        # `itemgetter` returns a tuple only for two or more names.
        self._add_values = self._values.extend if self._width > 1 else self._values.append
        self._irregular_row_count = 0
        self._irregular_keys: dict[Any, Any] = {}

    def __len__(self) -> int:
        return len(self._values) // self._width

    def add_rows(self, rows: Iterator[Any]) -> bool:
        """Add `rows`, the results for one input row. Returns False, with the rest unconsumed, if the buffer is full."""
        values, get_values, add_values = self._values, self._get_values, self._add_values
        mutable_offsets = self._mutable_offsets
        for row in islice(rows, self._max_rows - len(values) // self._width):
            if type(row) is dict:
                try:
                    add_values(get_values(row))
                except KeyError:
                    self._add_irregular_row(row)
            else:
                self._add_irregular_row(row)
            if mutable_offsets:
                for offset in mutable_offsets:
                    values[offset] = _copy_value(values[offset])
        row_count = len(values) // self._width
        if row_count == self._max_rows:
            return False
        self.row_ends.append(row_count)
        return True

    def get_column_values(self, index: int) -> list[Any]:
        return self._values[index :: self._width]

    def get_other_names(self, name: str) -> Iterable[str] | None:
        """Return None if some row has the key `name`, and otherwise the keys that the rows have."""
        if self._irregular_row_count < len(self) or name in self._irregular_keys:
            return None
        return map(str, self._irregular_keys)

    def _add_irregular_row(self, row: Any) -> None:
        """Add a row that lacks a key, or whose class is a subclass of dict and may define `__missing__`."""
        if not isinstance(row, dict):
            raise RunnerError(
                f"{self._code} returned a value of type {type(row).__name__} among its rows. "
                f"It must return {_FLAT_MAP_RESULT}."
            ) from None
        self._irregular_row_count += 1
        self._irregular_keys.update(row)
        self._values.extend(map(row.get, self._names))


class FlatMapOperator(UdfOperator, frozen=True):
    """Calls the function with each row as a dict."""

    @cached_property
    def mutable_column_indices(self) -> list[int]:
        """The output columns whose Python values can be mutated, and must therefore be copied."""
        return [
            index
            for index, type_ in enumerate(self.schema.values())
            if pa.types.is_nested(type_) or type_ in (pa.json_(), pa.binary())
        ]

    def call_function(self, function: UserFunction, batch: Batch, context: TaskContext) -> Iterator[Batch | None]:
        max_buffered_rows = _INITIAL_BUFFERED_ROWS
        input_rows = self.batching.input_rows or _DEFAULT_INPUT_ROWS
        for start in range(0, len(batch), input_rows):
            inputs = batch.slice(start, input_rows)  # Always starts at the input row of the first buffered row.
            buffer = _RowBuffer(self, max_buffered_rows)
            for row in _convert_to_dicts(inputs):
                try:
                    result = function(row)
                    output_rows = result if type(result) is GeneratorType else self._iter_result_rows(result)
                    while not buffer.add_rows(output_rows):
                        output = self._create_output(buffer, inputs, context)
                        yield output
                        max_buffered_rows = self._compute_max_buffered_rows(output)
                        inputs = inputs.slice(len(buffer.row_ends), input_rows)
                        buffer = _RowBuffer(self, max_buffered_rows)
                except RunnerError as error:
                    error.location = error.location or inputs.format_location(len(buffer.row_ends))
                    raise
                except (Exception, SystemExit) as error:
                    location = inputs.format_location(len(buffer.row_ends))
                    raise create_user_code_error(str(self.code), error, location) from None
            if len(buffer):
                yield self._create_output(buffer, inputs, context)

    def _iter_result_rows(self, result: Any) -> Iterator[Any]:
        if result is None:
            return iter(())
        if isinstance(result, dict):
            return iter((result,))
        if isinstance(result, str | bytes) or not hasattr(result, "__iter__"):
            raise self._create_result_error(result, _FLAT_MAP_RESULT)
        rows: Iterator[Any] = iter(result)
        return rows

    def _compute_max_buffered_rows(self, previous_output: Batch) -> int:
        block_bytes = self.batching.output_bytes or _DEFAULT_BLOCK_BYTES
        rows_per_block = block_bytes * len(previous_output) // (previous_output.nbytes + 1)
        return max(1, min(_MAX_BUFFERED_VALUES // len(self.schema), rows_per_block))

    def _create_output(self, buffer: _RowBuffer, inputs: Batch, context: TaskContext) -> Batch:
        """Convert `buffer` to a batch in which each row has the location of its row in `inputs`."""
        columns = {}
        for column_index, (name, type_) in enumerate(self.schema.items()):
            self._track_column(name, inputs, context, lambda: buffer.get_other_names(name))
            values = buffer.get_column_values(column_index)
            try:
                columns[name] = Column(from_python_with_type(values, type_))
            except InvalidValueError as error:
                failure = arrays.find_first_failure(
                    len(values), lambda start, count: from_python_with_type(values[start : start + count], type_)
                )
                row_index, cause = failure or (0, error)
                cause.column = name
                raise cause.with_location(inputs.format_location(bisect_right(buffer.row_ends, row_index))) from None
        offsets = pa.array([0, *buffer.row_ends, len(buffer)], pa.int32())
        input_indices = pa.ListArray.from_arrays(offsets, pa.nulls(len(buffer))).value_parent_indices()
        return Batch(columns, inputs.row_indices.take(input_indices), inputs.provenance)


def _convert_to_dicts(batch: Batch) -> Iterator[dict[str, Any]]:
    columns = batch.apply_with_error_location(lambda rows: rows.map_columns(lambda _, column: to_python(column)))
    value_tuples = zip(*columns.values(), strict=True) if columns else repeat((), len(batch))
    return map(dict, map(zip, repeat(list(columns)), value_tuples))


def _copy_value(value: Any) -> Any:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    try:
        return pickle.loads(pickle.dumps(value, 5))  # Many times faster than deepcopy.
    except pickle.PicklingError, AttributeError, TypeError:
        return deepcopy(value)


class MapBatchesOperator(UdfOperator, frozen=True):
    """Calls the function with each batch as a pyarrow Table."""

    def call_function(self, function: UserFunction, batch: Batch, context: TaskContext) -> Iterator[Batch | None]:
        input_rows = self.batching.input_rows or len(batch)
        for start in range(0, len(batch), input_rows):
            inputs = batch.slice(start, input_rows)
            for table in self._iter_result_tables(function, inputs):
                if table.num_rows:
                    yield self._create_output(table, inputs, context)
            if self.batching.keep_boundaries:
                yield None

    def _iter_result_tables(self, function: UserFunction, inputs: Batch) -> Iterator[Any]:
        try:
            result = function(inputs.to_table())
            if result is None:
                return
            tables = result if isinstance(result, list | tuple | Iterator) else [result]
            for table in tables:
                if not isinstance(table, pa.Table | pa.RecordBatch):
                    raise self._create_result_error(table, _MAP_BATCHES_RESULT, _format_batch_location(inputs))
                yield table
        except RunnerError:
            raise
        except (Exception, SystemExit) as error:
            raise create_user_code_error(str(self.code), error, _format_batch_location(inputs)) from None

    def _create_output(self, table: Any, inputs: Batch, context: TaskContext) -> Batch:
        """Cast `table` to the schema.

        Its rows take the locations of `inputs` if the row counts are equal, and otherwise that of the first input row.
        """
        if table.num_rows == len(inputs):
            row_indices = inputs.row_indices
        else:
            row_indices = pa.repeat(inputs.row_indices[0], table.num_rows)
        output = Batch(Batch.from_table(table, inputs.provenance).columns, row_indices, inputs.provenance)
        for name in self.schema:
            self._track_column(name, inputs, context, lambda: None if name in output.columns else output.columns)
        return output.apply_with_error_location(lambda rows: self._cast_to_schema(rows, inputs))

    def _cast_to_schema(self, output: Batch, inputs: Batch) -> Batch:
        columns = {}
        for name, type_ in self.schema.items():
            column = output.columns.get(name, Column(pa.nulls(len(output))))
            input_column = inputs.columns.get(name)
            if input_column is not None and input_column.values.type == column.values.type:
                column = replace(column, json_type=input_column.json_type)
            with attribute_errors_to_column(name):
                values = cast_to_declared_type(column, type_)
            columns[name] = Column(pa.concat_arrays([values]))  # Copy, because the function may reuse its buffers.
        return output.with_columns(columns)


def _format_batch_location(batch: Batch) -> str:
    if len(batch) == 1:
        return batch.format_location(0)
    return f"the {len(batch)} rows from {batch.format_location(0)}"
