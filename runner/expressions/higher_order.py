"""The array functions that take a predicate, which is evaluated on the items of all rows at once."""

from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from connectors.errors import BatchTooLargeError, InvalidValueError, RunnerError
from connectors.types import arrays, json_text
from connectors.types.column import Column, ColumnEncoding
from connectors.types.format import to_json, to_text
from runner.expressions import nested
from runner.expressions.coercion import to_boolean_mask, unify_columns
from runner.expressions.limits import MAX_REDUCE_STEPS, measure_bytes, validate_size
from runner.expressions.nested import FlatArrays
from runner.expressions.objects import Entries, group_by_key
from runner.expressions.ordering import compute_sort_indices
from runner.expressions.parser import Node, walk_tree
from runner.expressions.scope import Scope

type _Predicate = Callable[[Scope], Column]

_MAX_TYPE_PROBES = 4


def evaluate_higher_order(node: Node, scope: Scope, evaluate_argument: Callable[[int, Scope], Column]) -> Column:
    """Evaluate the call `node`. `evaluate_argument` takes the index of an argument and a scope."""
    name, operation = node.value, f"{node.value}()"
    flat = nested.flatten_arrays(evaluate_argument(0, scope), operation)
    predicate = partial(evaluate_argument, 1)
    option = evaluate_argument(2, scope) if len(node.args) > 2 else None
    if name == "reduce":
        return _reduce_arrays(flat, scope, predicate, option)
    variables = {"#": flat.items}
    if Node("variable", value="#index") in walk_tree(node.args[1]):
        variables["#index"] = Column(nested.compute_item_indices(flat.lengths))
    item_scope = scope.repeat_rows(flat.lengths).bind_variables(variables)
    if name == "map":
        return nested.build_array_column(flat.lengths, predicate(item_scope))
    if name == "groupBy":
        group_counts, keys, groups = group_by_key(flat, predicate(item_scope))
        return Entries(group_counts, keys, groups.to_column()).to_column()
    if name == "sortBy":
        return _sort_arrays(flat, predicate(item_scope), option)
    return _test_items(name, flat, item_scope, lambda rows: to_boolean_mask(predicate(rows), operation))


def _test_items(name: str, flat: FlatArrays, item_scope: Scope, test: Callable[[Scope], pa.Array]) -> Column:
    """Evaluate the function `name`, whose predicate `test` is a condition."""
    if name == "filter":
        return flat.filter(test(item_scope)).to_column()
    if name in ("count", "one"):
        match_counts = nested.sum_integers(flat.lengths, test(item_scope))
        return Column(match_counts if name == "count" else pc.equal(match_counts, 1))
    is_decisive = (lambda rows: pc.invert(test(rows))) if name == "all" else test
    is_reversed = name in ("findLast", "findLastIndex")
    mask = _search_items(flat.lengths, item_scope, is_decisive, is_reversed=is_reversed)
    if name in ("any", "all", "none"):
        match_counts = nested.sum_integers(flat.lengths, mask)
        return Column(pc.greater(match_counts, 0) if name == "any" else pc.equal(match_counts, 0))
    if name in ("findIndex", "findLastIndex"):
        flat = FlatArrays(flat.lengths, Column(nested.compute_item_indices(flat.lengths)))
    return flat.filter(mask).get_last() if is_reversed else flat.filter(mask).get_items(0)


def _search_items(
    lengths: pa.Array, item_scope: Scope, test: Callable[[Scope], pa.Array], *, is_reversed: bool
) -> pa.Array:
    """Return a mask of items that pass `test`, which includes the first of each array, or the last if `is_reversed`.

    An error for a later item is ignored, as in a loop that stops at the first match. After an error, each range of
    item indices is bisected, and its second half is tested only for the arrays that have no match yet.
    """
    try:
        return test(item_scope)
    except InvalidValueError:
        if not len(item_scope):
            raise
    row_indices, indices = nested.get_parent_indices(lengths), nested.compute_item_indices(lengths)
    if is_reversed:
        indices = pc.subtract(pc.subtract(lengths.take(row_indices), 1), indices)
    mask = pa.repeat(False, len(indices))
    pending_ranges = [(0, pc.max(lengths).as_py())]
    while pending_ranges:
        start, stop = pending_ranges.pop()
        is_undecided = pc.equal(nested.sum_integers(lengths, mask), 0).take(row_indices)
        is_selected = pc.and_(is_undecided, pc.and_(pc.greater_equal(indices, start), pc.less(indices, stop)))
        try:
            mask = pc.or_(
                mask, arrays.expand_by_mask(test(item_scope.filter(is_selected)), is_selected).fill_null(False)
            )
        except InvalidValueError:
            if stop - start <= 1:
                raise
            middle = (start + stop) // 2
            pending_ranges += [(middle, stop), (start, middle)]
    return mask


def _sort_arrays(flat: FlatArrays, keys: Column, order: Column | None) -> Column:
    orders = None if order is None else to_text(order)
    result = flat.reorder(compute_sort_indices(FlatArrays(flat.lengths, keys), orders, "sortBy()")).to_column()
    return result if orders is None else result.with_values(arrays.mask_values(orders.is_null(), result.values))


def _reduce_arrays(flat: FlatArrays, scope: Scope, predicate: _Predicate, initial: Column | None) -> Column:
    """Evaluate `predicate` once for each item index, on the rows whose arrays have an item at that index."""
    lengths = flat.lengths.fill_null(0)
    scope = replace(scope, step_count=scope.step_count * max(pc.max(lengths).as_py() or 0, _MAX_TYPE_PROBES))
    if scope.step_count > MAX_REDUCE_STEPS:
        raise BatchTooLargeError(
            f"reduce() takes more than {MAX_REDUCE_STEPS:,} steps for one row, which is the limit. "
            "Use sum(), min(), max(), count() or join()."
        )
    accumulator, index = (flat.get_items(0), 1) if initial is None else (initial, 0)
    prototype = _infer_accumulator_type(accumulator, flat.items, scope, predicate)
    row_indices, start_offsets = pa.arange(0, len(lengths)), nested.compute_start_offsets(lengths)
    results, result_row_indices, size_bytes = [prototype], [row_indices[:0]], 0
    while True:
        accumulator = unify_columns([accumulator, prototype])[0]
        has_item = pc.greater(lengths.take(row_indices), index)
        if has_item.false_count:
            results.append(accumulator.with_values(accumulator.values.filter(pc.invert(has_item))))
            result_row_indices.append(row_indices.filter(pc.invert(has_item)))
            validate_size(size_bytes := size_bytes + measure_bytes(results[-1].values))
            accumulator, row_indices = (
                accumulator.with_values(accumulator.values.filter(has_item)),
                row_indices.filter(has_item),
            )
        if not len(row_indices):
            return nested.concatenate_columns(results).take(pc.sort_indices(pa.concat_arrays(result_row_indices)))
        item = flat.items.take(pc.add(start_offsets.take(row_indices), index))
        accumulator = _apply_step(scope.take(row_indices), predicate, accumulator, item, index)
        index += 1


def _apply_step(scope: Scope, predicate: _Predicate, accumulator: Column, item: Column, index: int) -> Column:
    variables = {"#": item, "#acc": accumulator, "#index": Column(pa.repeat(index, len(scope)))}
    result = predicate(scope.bind_variables(variables))
    if result.encoding is ColumnEncoding.JSON:
        try:
            json_text.validate_depth(result.values)
        except ValueError as error:
            raise InvalidValueError(f"reduce() failed: {error}") from None
    return result


def _infer_accumulator_type(initial: Column, items: Column, scope: Scope, predicate: _Predicate) -> Column:
    """Return an empty column whose type fits the accumulator after any number of steps. The fallback is JSON."""
    no_rows = pa.arange(0, 0)
    prototype = initial.take(no_rows)
    for _ in range(_MAX_TYPE_PROBES):
        result = _apply_step(scope.take(no_rows), predicate, prototype, items.take(no_rows), 0)
        previous, prototype = prototype, unify_columns([prototype, result])[0]
        if (prototype.encoding, prototype.values.type) == (previous.encoding, previous.values.type):
            return prototype
    if "decimal" in str(prototype.values.type):
        raise RunnerError("in reduce(), the DECIMAL accumulator needs more digits at each step. Convert with float().")
    return Column(to_json(prototype), ColumnEncoding.JSON)
