"""Reads and builds arrays and objects. The arrays of a column are processed as one column of items."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from connectors.batch.batch import match_name
from connectors.errors import RunnerError, suggest_name
from connectors.limits import MAX_COLUMNS
from connectors.types import arrays, json_text
from connectors.types.column import Column, ColumnEncoding
from connectors.types.format import format_as_json, format_map_keys, to_json
from runner.expressions import limits
from runner.expressions.coercion import (
    OperandTypeError,
    coerce_text,
    dispatch_by_kind,
    get_kind,
    is_nil,
    to_operand,
    unify_columns,
)
from runner.expressions.limits import ITEM_BYTES, MAX_NESTING_DEPTH, measure_bytes, validate_size


class FlatArrays(NamedTuple):
    """One array for each row."""

    lengths: pa.Array
    """Null for a nil array."""
    items: Column

    def filter(self, mask: pa.Array) -> FlatArrays:
        """Keep the items for which `mask`, which has no nulls, is true."""
        lengths = arrays.mask_values(self.lengths.is_null(), sum_integers(self.lengths, mask))
        return FlatArrays(lengths, self.items.with_values(self.items.values.filter(mask)))

    def reorder(self, item_indices: pa.Array) -> FlatArrays:
        return FlatArrays(self.lengths, self.items.take(item_indices))

    def get_items(self, indices: pa.Array | int) -> Column:
        """Return the item of each array at its index in `indices`, or nil if there is none."""
        is_in_bounds = pc.and_(pc.greater_equal(indices, 0), pc.less(indices, self.lengths))
        return self.items.take(pc.if_else(is_in_bounds, pc.add(compute_start_offsets(self.lengths), indices), None))

    def get_last(self) -> Column:
        return self.get_items(pc.subtract(self.lengths, 1))

    def to_column(self) -> Column:
        return build_array_column(self.lengths, self.items)


def get_member(column: Column, name: str, *, optional: bool = False) -> Column:
    """Return the member `name` of each object in `column`.

    For JSON, an absent key gives a null, and a JSON null gives the text `null`. A struct without that field is an error
    unless `optional` is set.
    """
    column = coerce_text(pa.json_(), column)
    values = column.values
    if column.encoding is ColumnEncoding.JSON:
        objects = json_text.select_kind("object", values)
        return Column(json_text.extract_fields(objects, [name])[name], ColumnEncoding.JSON)
    if pa.types.is_map(values.type):
        lengths, entries = flatten_lists(arrays.as_entry_lists(values))
        keys, items = entries.values.flatten()
        return FlatArrays(lengths, to_operand(Column(items))).filter(pc.equal(format_map_keys(keys), name)).get_last()
    names = values.type.names if pa.types.is_struct(values.type) else []
    if (field_name := match_name(name, names)) is not None:
        return to_operand(Column(pc.struct_field(values, [names.index(field_name)])))
    if optional or values.type == pa.null():
        return Column(pa.nulls(len(values)))
    raise RunnerError(f'no field "{name}" in a value of kind {get_kind(values.type)}.{suggest_name(name, names)}')


def flatten_arrays(column: Column, operation: str) -> FlatArrays:
    """Split the arrays in `column`. An error for a value that is not an array names `operation`."""
    column = coerce_text(pa.json_(), column)
    if column.encoding is ColumnEncoding.JSON:
        lists = json_text.select_kind("array", column.values)
        if lists.null_count != is_nil(column).true_count:
            dispatch_by_kind(operation, _get_lengths, [column], pa.int64())  # Raises for the first non-array.
        lengths, texts = json_text.extract_items(lists)
        return FlatArrays(lengths.cast(pa.int64()), Column(texts, ColumnEncoding.JSON))
    lengths = dispatch_by_kind(operation, _get_lengths, [column], pa.int64()).values
    items = arrays.get_list_items(column.values) if column.values.type != pa.null() else pa.nulls(0)
    return FlatArrays(lengths, to_operand(Column(items)))


def flatten_lists(lists: pa.Array) -> FlatArrays:
    """Split `lists`, which is an operand of a kernel."""
    return FlatArrays(_get_lengths(lists), to_operand(Column(arrays.get_list_items(lists))))


def _get_lengths(values: pa.Array) -> pa.Array:
    if get_kind(values.type) != "array":
        raise OperandTypeError("Expected an array.")
    return pc.list_value_length(values).cast(pa.int64())


def flatten_recursively(flat: FlatArrays) -> FlatArrays:
    """Replace each item that is an array by its items, at any depth."""
    while True:
        lengths, items = flat
        if items.encoding is ColumnEncoding.JSON:
            is_array = json_text.select_kind("array", items.values).is_valid()
            if not is_array.true_count:
                return flat
            wrapped = arrays.join_strings("[", items.values.fill_null("null"), "]")
            counts, inner_items = flatten_arrays(items.with_values(pc.if_else(is_array, items.values, wrapped)), "")
        elif arrays.is_list(items.values.type):
            counts, inner_items = flatten_lists(items.values)
            if counts.null_count:  # A nil array remains as one nil item.
                is_item = counts.is_valid().take(get_parent_indices(counts.fill_null(1)))
                inner_items = inner_items.with_values(arrays.expand_by_mask(inner_items.values, is_item))
        else:
            return flat
        flat = FlatArrays(
            arrays.mask_values(lengths.is_null(), sum_integers(lengths, counts.fill_null(1))), inner_items
        )


def concatenate_arrays(parts: Sequence[FlatArrays]) -> FlatArrays:
    """Concatenate the arrays of each row. A nil array makes the result nil."""
    validate_size(sum(measure_bytes(part.items.values) for part in parts))
    lengths = reduce(pc.add, (part.lengths for part in parts))
    row_indices = pa.concat_arrays([get_parent_indices(part.lengths) for part in parts])
    order = pc.sort_indices(row_indices)
    is_in_result = lengths.is_valid().take(row_indices.take(order))
    return FlatArrays(lengths, concatenate_columns([part.items for part in parts]).take(order.filter(is_in_result)))


def concatenate_columns(columns: Sequence[Column]) -> Column:
    """Return the rows of all `columns`, converted to one type."""
    columns = unify_columns(columns) or [Column(pa.nulls(0))]
    return columns[0].with_values(pa.concat_arrays([column.values for column in columns]))


def zip_columns(columns: Sequence[Column], row_count: int) -> FlatArrays:
    """Return an array for each row, with one item from each of `columns`."""
    item_count = max(1, len(columns))
    positions = pa.arange(0, row_count * len(columns))
    indices = pc.add(pc.multiply(pc.remainder(positions, item_count), row_count), pc.divide(positions, item_count))
    return FlatArrays(pa.repeat(len(columns), row_count), concatenate_columns(columns).take(indices))


def to_typed_array(column: Column) -> pa.Array:
    """Return the values of `column`, with Arrow's JSON type for the JSON encoding."""
    if column.encoding is ColumnEncoding.JSON:
        return pa.json_().wrap_array(json_text.mask_json_nulls(column.values))
    return column.values


def build_array_column(lengths: pa.Array, column: Column) -> Column:
    lists = arrays.build_lists(lengths, to_typed_array(column))
    if column.encoding is ColumnEncoding.JSON or is_type_too_large(lists.type):
        return Column(format_as_json(lists), ColumnEncoding.JSON)
    return Column(lists)


def build_object_column(fields: dict[str, Column], row_count: int) -> Column:
    """Build structs from `fields`, or JSON objects if a field is JSON and no field would lose its type."""
    has_json = any(column.encoding is ColumnEncoding.JSON for column in fields.values())
    if fields and not (has_json and all(_has_json_equivalent(column.values.type) for column in fields.values())):
        structs = pa.StructArray.from_arrays(list(map(to_typed_array, fields.values())), list(fields))
        if not is_type_too_large(structs.type):
            return Column(structs)
    texts = {name: to_json(column).fill_null("null") for name, column in fields.items()}
    return Column(json_text.build_objects(texts, row_count), ColumnEncoding.JSON)


def _has_json_equivalent(type_: pa.DataType) -> bool:
    if pa.types.is_nested(type_):
        return all(_has_json_equivalent(type_.field(index).type) for index in range(type_.num_fields))
    return get_kind(type_) in ("nil", "boolean", "number", "string", "object") and not pa.types.is_decimal(type_)


def is_type_too_large(type_: pa.DataType) -> bool:
    """Return whether `type_` has too many levels or fields. Each `let b = {x: a, y: a}` doubles the field count."""
    level, field_count = [type_], 0
    for _ in range(MAX_NESTING_DEPTH):
        level = [parent.field(index).type for parent in level for index in range(parent.num_fields)]
        field_count += len(level)
        if not level or field_count > MAX_COLUMNS:
            break
    return bool(level)


def get_parent_indices(lengths: pa.Array) -> pa.Array:
    """Return the row index of each item of arrays with the given `lengths`."""
    return pc.list_parent_indices(arrays.build_lists(lengths, pa.nulls(pc.sum(lengths).as_py() or 0)))


def compute_item_indices(lengths: pa.Array) -> pa.Array:
    """Return the index of each item within its array, for arrays with the given `lengths`."""
    start_offsets = compute_start_offsets(lengths).take(get_parent_indices(lengths))
    return pc.subtract(pa.arange(0, len(start_offsets)), start_offsets)


def compute_start_offsets(lengths: pa.Array) -> pa.Array:
    item_counts = lengths.fill_null(0)
    return pc.subtract(pc.cumulative_sum(item_counts), item_counts)


def sum_integers(lengths: pa.Array, items: pa.Array) -> pa.Array:
    """Sum the integers or booleans `items`, which have no nulls, for each of the arrays with the given `lengths`."""
    cumulative_sums = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(items.cast(pa.int64()))])
    start_offsets = compute_start_offsets(lengths)
    return pc.subtract(
        cumulative_sums.take(pc.add(start_offsets, lengths.fill_null(0))), cumulative_sums.take(start_offsets)
    )


def repeat_values(values: pa.Array, counts: pa.Array) -> pa.Array:
    """Repeat each of `values` as many times as its count in `counts`."""
    indices = get_parent_indices(counts)
    validate_repetition(values, indices, pc.max(counts).as_py() or 0)
    return values.take(indices)


def validate_repetition(values: pa.Array, indices: pa.Array, max_repeat_count: int) -> None:
    """Raise `BatchTooLargeError` if `values.take(indices)`, with up to `max_repeat_count` copies, is too large."""
    if max_repeat_count > 1 and measure_bytes(values) * max_repeat_count > limits.MAX_VALUE_BYTES // 4:
        validate_size(pc.sum(_measure_rows(values).take(indices)).as_py() or 0)


def _measure_rows(values: pa.Array) -> pa.Array:
    """Return the approximate size in bytes of each of `values`."""
    values = arrays.normalize_layout(values)
    values = arrays.as_entry_lists(values) if pa.types.is_map(values.type) else getattr(values, "storage", values)
    sizes = [pa.repeat(ITEM_BYTES, len(values))]
    if values.type in (pa.string(), pa.binary()):
        sizes.append(pc.binary_length(values).fill_null(0))
    elif arrays.is_list(values.type):
        sizes.append(sum_integers(pc.list_value_length(values), _measure_rows(arrays.get_list_items(values))))
    elif pa.types.is_struct(values.type):
        sizes += map(_measure_rows, values.flatten())
    return reduce(pc.add, sizes)
