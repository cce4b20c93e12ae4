"""The array functions that take no predicate."""

from collections.abc import Callable
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from connectors.types import arrays, json_text
from connectors.types.cast import cast_column
from connectors.types.column import Column
from connectors.types.format import format_as_json
from runner.expressions import indexing, nested
from runner.expressions.coercion import coerce_text, get_kind
from runner.expressions.functions.base import INTEGER, STRING, Function
from runner.expressions.limits import validate_size
from runner.expressions.nested import FlatArrays
from runner.expressions.operators import to_doubles
from runner.expressions.ordering import (
    assign_group_ids,
    compute_sort_indices,
    find_first_occurrences,
    validate_sort_order,
)


def create_array_kernel(compute: Callable[..., Column | FlatArrays]) -> Callable[..., pa.Array]:
    """Create a kernel that passes its first operand to `compute` as `FlatArrays`, with nil where any operand is nil."""

    def apply_to_lists(lists: pa.Array, *operands: pa.Array) -> pa.Array:
        has_nil = reduce(pc.or_, (values.is_null() for values in operands), lists.is_null())
        lists, *other_operands = (arrays.mask_values(has_nil, values) for values in (lists, *operands))
        result = compute(nested.flatten_lists(lists), *other_operands)
        return nested.to_typed_array(result.to_column() if isinstance(result, FlatArrays) else result)

    return apply_to_lists


def _compute_length(values: pa.Array) -> pa.Array:
    if values.type in (STRING, pa.binary()):
        return (pc.utf8_length if values.type == STRING else pc.binary_length)(values).cast(INTEGER)
    if get_kind(values.type) == "object":
        return json_text.extract_entries(format_as_json(values))[0].cast(INTEGER)
    return pc.list_value_length(values).cast(INTEGER)


def _join_items(flat: FlatArrays, separators: pa.Array | None = None) -> Column:
    if separators is not None:
        validate_size(pc.sum(pc.multiply(flat.lengths, pc.binary_length(separators))).as_py() or 0)
    lists = arrays.build_lists(flat.lengths, cast_column(flat.items, STRING).fill_null(""))
    return Column(pc.binary_join(lists, "" if separators is None else separators))


def _take_items(flat: FlatArrays, counts: pa.Array) -> FlatArrays:
    if (pc.min(counts).as_py() or 0) < 0:
        raise ValueError("the count is negative")
    item_counts = to_doubles(counts).take(nested.get_parent_indices(flat.lengths))
    return flat.filter(pc.less(nested.compute_item_indices(flat.lengths), item_counts))


def _reverse_items(flat: FlatArrays) -> FlatArrays:
    last_offsets = pc.cumulative_sum(flat.lengths.fill_null(0), start=-1).take(nested.get_parent_indices(flat.lengths))
    return flat.reorder(pc.subtract(last_offsets, nested.compute_item_indices(flat.lengths)))


def _sort_items(flat: FlatArrays, orders: pa.Array | None = None) -> FlatArrays:
    return flat.reorder(compute_sort_indices(flat, orders, "sort()"))


def _concatenate_items(flat: FlatArrays, *other_lists: pa.Array) -> FlatArrays:
    return nested.concatenate_arrays([flat, *map(nested.flatten_lists, other_lists)])


FUNCTIONS = {
    "len": Function(
        "string|array|object|binary", "The number of characters, items, keys or bytes.", _compute_length, INTEGER
    ),
    "get": Function(
        "any, any",
        "The item of an array or the member of an object; nil if there is none.",
        column_kernel=lambda args: indexing.index_column("get()", coerce_text(pa.json_(), args[0]), args[1]),
    ),
    "first": Function("array", "The first item.", create_array_kernel(lambda flat: flat.get_items(0))),
    "last": Function("array", "The last item.", create_array_kernel(FlatArrays.get_last)),
    "take": Function("array, integer", "At most that many items from the start.", create_array_kernel(_take_items)),
    "reverse": Function("array", "The items in reverse order.", create_array_kernel(_reverse_items)),
    "sort": Function(
        "array, string?",
        'The items in the order `"asc"`, which is the default, or `"desc"`. Nil items come last.',
        create_array_kernel(_sort_items),
        validate_literals=lambda array, order=None: validate_sort_order(order),
    ),
    "uniq": Function(
        "array",
        "The items without those that equal an earlier one.",
        create_array_kernel(lambda flat: flat.filter(find_first_occurrences(assign_group_ids(flat)))),
    ),
    "concat": Function("array, array...", "The items of all the arrays.", create_array_kernel(_concatenate_items)),
    "flatten": Function(
        "array",
        "The items, with each nested array replaced by its items, at any depth.",
        create_array_kernel(nested.flatten_recursively),
    ),
    "join": Function(
        "array, string?",
        "The items concatenated, with an optional separator.",
        create_array_kernel(_join_items),
        STRING,
    ),
}
