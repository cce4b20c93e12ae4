"""The functions that compute one value from the items of an array. They skip nil items."""

from collections.abc import Sequence
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from connectors.types import arrays, json_text
from connectors.types.cast import cast_column
from connectors.types.column import Column, ColumnEncoding
from connectors.types.format import format_as_json
from runner.expressions import nested
from runner.expressions.coercion import dispatch_by_kind, get_kind, is_nil, split_by_kind
from runner.expressions.functions.arrays import create_array_kernel
from runner.expressions.functions.base import BOOLEAN, DOUBLE, INTEGER, Function
from runner.expressions.nested import FlatArrays
from runner.expressions.operators import compare_arrays, to_doubles
from runner.expressions.ordering import aggregate_items, compute_sort_indices, find_extremum


def _split_numbers(items: Column) -> list[pa.Array]:
    """Return an array for each numeric type among `items`. Raise `ValueError` for an item of another kind."""
    parts = [values for values in split_by_kind(items) if values.type != pa.null()]
    if any(get_kind(values.type) != "number" and values.null_count < len(values) for values in parts):
        raise ValueError("the array contains a value that is not a number")
    return [values for values in parts if get_kind(values.type) == "number"] or [pa.nulls(len(items), INTEGER)]


def _coalesce_doubles(parts: Sequence[pa.Array]) -> pa.Array:
    return pc.coalesce(*map(to_doubles, parts))


def _sum_exactly(lengths: pa.Array, parts: Sequence[pa.Array]) -> pa.Array:
    """Sum the integers or decimals of each array, with null if it has none. BIGINT is used if it cannot overflow."""
    items = parts[0]
    if len(parts) == 1 and pa.types.is_integer(items.type):
        max_magnitude = max(abs(bound or 0) for bound in pc.min_max(items).as_py().values())
        if max_magnitude * len(items) < 2**63:
            return aggregate_items("sum", lengths, items.cast(INTEGER))
    type_ = pa.decimal256(76, getattr(items.type, "scale", 0))
    return aggregate_items("sum", lengths, pc.coalesce(*(values.cast(type_) for values in parts)))


def _sum_numbers(lengths: pa.Array, parts: Sequence[pa.Array]) -> tuple[pa.Array, pa.Array]:
    """Return the exact sum of each array that has no DOUBLE, and the sum in item order of each array that has one."""
    exact_parts = [values for values in parts if not pa.types.is_floating(values.type)]
    exact_sums, double_sums = pa.nulls(len(lengths), INTEGER), pa.nulls(len(lengths), DOUBLE)
    if exact_parts:
        exact_sums = _sum_exactly(lengths, exact_parts)
    for doubles in (values for values in parts if pa.types.is_floating(values.type)):
        has_no_double = pc.equal(nested.sum_integers(lengths, doubles.is_valid()), 0)
        double_sums = arrays.mask_values(has_no_double, aggregate_items("sum", lengths, _coalesce_doubles(parts)))
        exact_sums = arrays.mask_values(pc.invert(has_no_double), exact_sums)
    return exact_sums, double_sums


def _compute_sum(flat: FlatArrays) -> Column:
    parts = _split_numbers(flat.items)
    exact_sums, double_sums = _sum_numbers(flat.lengths, parts)
    zeros, type_ = pc.multiply(flat.lengths, 0), parts[0].type
    if flat.items.encoding is ColumnEncoding.JSON:
        return Column(pc.coalesce(*map(format_as_json, (exact_sums, double_sums, zeros))), ColumnEncoding.JSON)
    if pa.types.is_floating(type_):
        return Column(pc.coalesce(double_sums, zeros.cast(DOUBLE)))
    result_type = pa.decimal128(38, type_.scale) if pa.types.is_decimal(type_) else INTEGER
    return Column(pc.coalesce(*(cast_column(Column(values), result_type) for values in (exact_sums, zeros))))


def _compute_mean(flat: FlatArrays) -> Column:
    lengths, items = nested.flatten_recursively(flat)
    sums = _coalesce_doubles(_sum_numbers(lengths, _split_numbers(items)))
    return Column(pc.divide(sums, to_doubles(nested.sum_integers(lengths, pc.invert(is_nil(items))))))


def _compute_median(flat: FlatArrays) -> Column:
    lengths, items = nested.flatten_recursively(flat)
    doubles = _coalesce_doubles(_split_numbers(items))
    numbers = FlatArrays(lengths, Column(doubles)).filter(doubles.is_valid())
    numbers = numbers.reorder(compute_sort_indices(numbers, None, "median()"))
    lower, upper = (numbers.get_items(pc.divide(pc.subtract(numbers.lengths, offset), 2)).values for offset in (1, 0))
    return Column(pc.if_else(pc.equal(lower, upper), lower, pc.divide(pc.add(lower, upper), 2.0)))


def _find_nested_extremum(function: str, flat: FlatArrays) -> Column:
    return find_extremum(function, nested.flatten_recursively(flat))


def _reduce_to_scalars(function: str, column: Column) -> Column:
    """Replace each array in `column` by its extremum."""
    if column.encoding is ColumnEncoding.TYPED:
        is_array = get_kind(column.values.type) == "array"
        return _find_nested_extremum(function, nested.flatten_lists(column.values)) if is_array else column
    lists = json_text.select_kind("array", column.values)
    if lists.null_count == len(lists):
        return column
    extrema = _find_nested_extremum(function, nested.flatten_arrays(column.with_values(lists), f"{function}()"))
    return column.with_values(pc.if_else(lists.is_valid(), extrema.values, column.values))


def _select_extremum(function: str, args: Sequence[Column]) -> Column:
    """Return the smallest or largest of `args`, for the `function` min or max."""
    if len(args) == 1:
        return _find_nested_extremum(function, nested.flatten_arrays(args[0], f"{function}()"))

    def select_better(best: Column, candidate: Column) -> Column:
        compare = partial(compare_arrays, "<" if function == "min" else ">")
        is_better = dispatch_by_kind(f"{function}()", compare, [candidate, best], BOOLEAN).values
        mask = pc.coalesce(is_better, is_nil(best))
        row_count = len(best)
        indices = pc.if_else(mask, pa.arange(row_count, 2 * row_count), pa.arange(0, row_count))
        return nested.concatenate_columns([best, candidate]).take(indices)

    result = reduce(select_better, (_reduce_to_scalars(function, column) for column in args))
    return result.with_values(arrays.mask_values(reduce(pc.or_, map(is_nil, args)), result.values))


def _define_extremum(function: str, adjective: str) -> Function:
    return Function(
        "any, any...",
        f"The {adjective} of the arguments and of the items of arrays among them. A single argument must be an array.",
        column_kernel=partial(_select_extremum, function),
    )


FUNCTIONS = {
    "min": _define_extremum("min", "smallest"),
    "max": _define_extremum("max", "largest"),
    "sum": Function("array", "The sum of the numbers; 0 if there are none.", create_array_kernel(_compute_sum)),
    "mean": Function(
        "array",
        "The mean of the numbers, including those in nested arrays. `mean(a, b)` is short for `mean([a, b])`.",
        create_array_kernel(_compute_mean),
        DOUBLE,
    ),
    "median": Function(
        "array",
        "The median of the numbers, which it takes as `mean` does.",
        create_array_kernel(_compute_median),
        DOUBLE,
    ),
}
