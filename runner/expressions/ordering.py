"""Sorts and groups the items within each array, for all rows at once."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import InvalidValueError, truncate_value
from connectors.types import arrays
from connectors.types.column import Column, ColumnEncoding
from runner.expressions import nested
from runner.expressions.coercion import get_kind, split_by_kind, to_canonical_json
from runner.expressions.nested import FlatArrays
from runner.expressions.operators import to_doubles

_SORT_ORDERS = {"asc": "ascending", "desc": "descending"}
_ORDERED_KINDS = ("number", "string", "date", "time", "duration", "UUID", "binary")


def assign_group_ids(flat: FlatArrays) -> pa.Array:
    """Number the distinct items of each array in order of first occurrence. No two arrays share a number."""
    values = flat.items.values
    if flat.items.encoding is ColumnEncoding.JSON or not (
        values.type == pa.string() or pa.types.is_integer(values.type)
    ):
        values = to_canonical_json(flat.items)
    codes = values.dictionary_encode(null_encoding="encode").indices
    return pc.add(pc.multiply(nested.get_parent_indices(flat.lengths), len(codes)), codes).dictionary_encode().indices


def find_first_occurrences(group_ids: pa.Array) -> pa.Array:
    """Return a mask of the first item of each group, for the result of `assign_group_ids`."""
    return pc.greater(pc.pairwise_diff(pc.cumulative_max(group_ids)), 0).fill_null(True)


def aggregate_items(function: str, lengths: pa.Array, items: pa.Array) -> pa.Array:
    """Apply Arrow's aggregate `function` to the non-null `items` of each array. An array without any gives null."""
    table = pa.table({"row": nested.get_parent_indices(lengths), "item": items})
    groups = table.group_by("row", use_threads=False).aggregate([("item", function)])
    indices = pc.index_in(pa.arange(0, len(lengths)), groups["row"].combine_chunks())
    return groups[f"item_{function}"].combine_chunks().take(indices)


def validate_sort_order(order: Any) -> None:
    if order is not None and order not in _SORT_ORDERS:
        raise InvalidValueError(f'the sort order must be "asc" or "desc", not {truncate_value(order)}.')


def compute_sort_indices(keys: FlatArrays, orders: pa.Array | None, operation: str) -> pa.Array:
    """Return the item indices that sort each array of `keys` by its order in `orders`. Nil items come last.

    Equal items keep their order. An error names `operation`.
    """
    row_indices = nested.get_parent_indices(keys.lengths)
    columns = {f"key{index}": values for index, values in enumerate(_compute_sort_keys(keys, operation))}
    table = pa.record_batch({"row": row_indices, **columns})

    def sort_table(order: str) -> pa.Array:
        return pc.sort_indices(table, [("row", "ascending"), *((name, _SORT_ORDERS[order]) for name in columns)])

    if orders is None:
        return sort_table("asc")
    for order in orders.unique().to_pylist():
        validate_sort_order(order)
    is_descending = pc.equal(orders, "desc").fill_null(False)
    if not (is_descending.true_count and is_descending.false_count):
        return sort_table("desc" if is_descending.true_count else "asc")
    return pc.if_else(is_descending.take(row_indices), sort_table("desc"), sort_table("asc"))


def find_extremum(function: str, flat: FlatArrays) -> Column:
    """Return the first smallest or largest item of each array, for the `function` min or max. Nil is skipped."""
    row_indices = nested.get_parent_indices(flat.lengths)
    is_candidate = pa.repeat(True, len(row_indices))
    for keys in _compute_sort_keys(flat, f"{function}()"):
        best = aggregate_items(function, flat.lengths, pc.if_else(is_candidate, keys, None)).take(row_indices)
        is_undefined = pc.not_equal(best, best).fill_null(True)  # The array has no such key, or only NaN.
        is_best = pc.or_(
            pc.equal(keys, best).fill_null(False), pc.and_(is_undefined, pc.equal(keys.is_null(), best.is_null()))
        )
        is_candidate = pc.and_(is_candidate, is_best)
    return flat.filter(is_candidate).get_items(0)


def _compute_sort_keys(flat: FlatArrays, operation: str) -> list[pa.Array]:
    """Return arrays that order the items when compared one after another. Each array must have one kind of item."""
    parts_by_kind: dict[str, list[pa.Array]] = {}
    for values in split_by_kind(flat.items):
        if values.null_count < len(values):
            parts_by_kind.setdefault(get_kind(values.type), []).append(values)
    keys: list[pa.Array] = []
    for kind, parts in parts_by_kind.items():
        if kind not in _ORDERED_KINDS:
            raise InvalidValueError(
                f"{operation} cannot order items of kind {kind}. Order by a number, string or date."
            )
        if len(parts) > 1:
            keys += _compute_mixed_number_keys(parts)
        else:
            keys.append(parts[0].view(pa.int64()) if kind == "duration" else getattr(parts[0], "storage", parts[0]))
    if len(parts_by_kind) > 1:
        string_counts = nested.sum_integers(flat.lengths, parts_by_kind["string"][0].is_valid())
        number_counts = (nested.sum_integers(flat.lengths, part.is_valid()) for part in parts_by_kind["number"])
        if any(pc.any(pc.greater(pc.multiply(string_counts, counts), 0)).as_py() for counts in number_counts):
            raise InvalidValueError(f"{operation} cannot order a string and a number. Convert the items to one type.")
    return keys


def _compute_mixed_number_keys(parts: list[pa.Array]) -> list[pa.Array]:
    """Return the nearest DOUBLE of each number in `parts` and, if an integer was rounded, the rounding errors."""
    doubles = pc.coalesce(*map(to_doubles, parts))
    is_large = pc.greater_equal(pc.abs(doubles), 2.0**53)
    if not is_large.true_count:
        return [doubles]
    errors = (
        arrays.map_values(pc.if_else(is_large, part, None), lambda n: float(int(n) - int(float(n))), pa.float64())
        for part in parts
        if not pa.types.is_floating(part.type)
    )
    return [doubles, pc.coalesce(*errors, pc.if_else(doubles.is_valid(), 0.0, None))]
