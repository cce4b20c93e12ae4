"""Evaluates an expression on a batch, one column at a time."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from connectors.batch.batch import Batch, attribute_errors_to_column
from connectors.errors import BatchTooLargeError, InvalidValueError
from connectors.formats.json.records import encode_json_objects
from connectors.types import arrays
from connectors.types.column import Column, ColumnEncoding
from connectors.types.format import format_as_json
from connectors.types.python import from_python
from runner.expressions import indexing, nested
from runner.expressions.analyzer import needs_inferred_type
from runner.expressions.coercion import cast_to_inferred_type, dispatch_by_kind, is_nil, to_boolean_mask
from runner.expressions.comparison import coerce_literals, compare_columns, is_in_container, is_in_list
from runner.expressions.functions import FUNCTIONS, HIGHER_ORDER_FUNCTIONS
from runner.expressions.functions.strings import WORD_OPERATORS
from runner.expressions.functions.zoned_column import attach_zones, concatenate_zones, get_zones
from runner.expressions.limits import measure_bytes, validate_size
from runner.expressions.operators import apply_arithmetic
from runner.expressions.parser import ARITHMETIC_OPERATORS, COMPARISON_OPERATORS, Node, walk_tree
from runner.expressions.scope import Scope


def evaluate_expression(tree: Node, batch: Batch) -> Column:
    """Return the value of `tree` for each row of `batch`. Raise `BatchTooLargeError` if `batch` must be split."""
    if tree.op == "field" and (column := batch.find_column(tree.value)) is not None:
        return column
    column = _evaluate_batch(partial(_evaluate_node, tree), batch)
    # A struct or a map may contain JSON so that its other parts keep their types, but only as an intermediate value.
    if "arrow.json" in str(column.values.type) and any(map(_is_object_constructor, walk_tree(tree))):
        return Column(format_as_json(column.values), ColumnEncoding.JSON)
    return column if type(column) is Column else Column(column.values)  # Zones and names last for one expression.


def _is_object_constructor(node: Node) -> bool:
    return node.op == "object" or (node.op == "call" and node.value in ("groupBy", "fromPairs", "merge"))


def evaluate_predicate(tree: Node, batch: Batch) -> pa.Array:
    """Return a mask, without nulls, of the rows of `batch` for which `tree` is true."""
    return _evaluate_batch(partial(_evaluate_condition, tree, operation="the condition"), batch)


def _evaluate_batch[T](evaluate: Callable[[Scope], T], batch: Batch) -> T:
    """Call `evaluate` on `batch`. If it is too large, first try its first row, in case no split can succeed."""
    try:
        return evaluate(Scope(batch))
    except BatchTooLargeError as error:
        if len(batch) <= 1:
            raise InvalidValueError(error.message) from None
        batch.slice(0, 1).apply_with_error_location(partial(_evaluate_batch, evaluate))
        raise


def _evaluate_condition(node: Node, scope: Scope, operation: str) -> pa.Array:
    with _attribute_to_field(node):
        return to_boolean_mask(_evaluate_node(node, scope), operation)


def _attribute_to_field(*nodes: Node) -> AbstractContextManager[None]:
    """Attribute an `InvalidValueError` to a column if `nodes` include exactly one field."""
    names = {node.value for node in nodes if node.op == "field"}
    return attribute_errors_to_column(names.pop() if len(names) == 1 else None)


def _evaluate_node(node: Node, scope: Scope) -> Column:
    if node.op in _EVALUATORS:
        return _EVALUATORS[node.op](node, scope)
    with _attribute_to_field(*node.args):
        if node.op == "call" and node.value in HIGHER_ORDER_FUNCTIONS:
            from runner.expressions.higher_order import evaluate_higher_order

            return evaluate_higher_order(node, scope, partial(_evaluate_argument, node))
        args = _evaluate_arguments(node, scope)
        if node.op in COMPARISON_OPERATORS:
            return Column(compare_columns(node.op, *coerce_literals(node.op, node.args, args)))
        if node.op in WORD_OPERATORS:
            return Column(WORD_OPERATORS[node.op].apply(f'"{node.op}"', args).values.fill_null(False))
        result = _apply_operation(node, args, len(scope))
    validate_size(measure_bytes(result.values))
    return result


def _apply_operation(node: Node, args: list[Column], row_count: int) -> Column:
    if node.op in ARITHMETIC_OPERATORS:
        # A JSON factor must not convert a duration to JSON, where it would be a string.
        duration_type = next(filter(pa.types.is_duration, (column.values.type for column in args)), None)
        result = dispatch_by_kind(f'"{node.op}"', partial(apply_arithmetic, node.op), args, duration_type)
        return attach_zones(result, get_zones(*args))
    if node.op == "..":
        return dispatch_by_kind('".."', indexing.build_ranges, args, pa.list_(pa.int64()))
    if node.op == "slice":
        return indexing.slice_column(*args)
    if node.op == "array":
        return nested.zip_columns(args, row_count).to_column()
    if node.op == "object":
        return nested.build_object_column(dict(zip(node.value, args, strict=True)), row_count)
    return FUNCTIONS[node.value].apply(f"{node.value}()", args)


def _evaluate_arguments(node: Node, scope: Scope) -> list[Column]:
    args, size_bytes = [], 0
    for index in range(len(node.args)):
        args.append(_evaluate_argument(node, index, scope))
        if len(node.args) > 2:
            validate_size(size_bytes := size_bytes + measure_bytes(args[-1].values))
    return args


def _evaluate_argument(node: Node, index: int, scope: Scope) -> Column:
    column = _evaluate_node(node.args[index], scope)
    return cast_to_inferred_type(column) if needs_inferred_type(node, index) else column


def _evaluate_literal(node: Node, scope: Scope) -> Column:
    # Equal values of other types, such as 0.0 and -0.0, can differ in representation, so they are not cached.
    is_cacheable = type(node.value) in (int, str, bool)
    value = _build_literal_array(node.value) if is_cacheable else from_python([node.value]).values
    validate_size(value.nbytes * len(scope))
    return Column(arrays.repeat_value(value, len(scope)))


@lru_cache(maxsize=1024, typed=True)
def _build_literal_array(value: Any) -> pa.Array:
    return from_python([value]).values


def _evaluate_field(node: Node, scope: Scope) -> Column:
    if node.optional and scope.batch.find_column(node.value) is None:
        return Column(pa.nulls(len(scope)))
    return scope.select_operand(scope.batch.get_column(node.value))


def _evaluate_member(node: Node, scope: Scope) -> Column:
    container, key = _evaluate_node(node.args[0], scope), node.args[1]
    with _attribute_to_field(node.args[0]):
        if key.op == "literal" and isinstance(key.value, str):
            return nested.get_member(container, key.value, optional=node.optional)
        return indexing.index_column("an index", container, _evaluate_argument(node, 1, scope))


def _evaluate_logical(node: Node, scope: Scope) -> Column:
    """Evaluate `and` or `or` with short-circuiting per row, so that one operand can guard the next."""
    is_conjunction = node.op == "and"
    is_undecided = pa.repeat(True, len(scope))
    for arg in node.args:
        mask = _evaluate_condition(arg, scope.filter(is_undecided), f'"{node.op}"')
        is_undecided = arrays.expand_by_mask(mask if is_conjunction else pc.invert(mask), is_undecided).fill_null(False)
    return Column(is_undecided if is_conjunction else pc.invert(is_undecided))


def _merge_branches(mask: pa.Array, true_branch: Column, false_branch: Column) -> Column:
    """Interleave `true_branch`, which has a value for each true row of `mask`, with `false_branch`."""
    true_counts = pc.cumulative_sum(mask.cast(pa.int64()))
    false_indices = pc.subtract(pa.arange(len(true_branch), len(true_branch) + len(mask)), true_counts)
    indices = pc.if_else(mask, pc.subtract(true_counts, 1), false_indices)
    branches = [true_branch, false_branch]
    return attach_zones(nested.concatenate_columns(branches), concatenate_zones(branches)).take(indices)


def _evaluate_branch(node: Node, index: int, scope: Scope) -> Column:
    column = _evaluate_argument(node, index, scope)
    return Column(column.values) if column.encoding is ColumnEncoding.TEXT else column


def _evaluate_conditional(node: Node, scope: Scope) -> Column:
    mask = _evaluate_condition(node.args[0], scope, '"?"')
    return _merge_branches(
        mask, _evaluate_branch(node, 1, scope.filter(mask)), _evaluate_branch(node, 2, scope.filter(pc.invert(mask)))
    )


def _evaluate_coalesce(node: Node, scope: Scope) -> Column:
    value = _evaluate_branch(node, 0, scope)
    has_value = pc.invert(is_nil(value))
    return _merge_branches(
        has_value,
        value.take(pc.indices_nonzero(has_value)),
        _evaluate_branch(node, 1, scope.filter(pc.invert(has_value))),
    )


def _evaluate_in(node: Node, scope: Scope) -> Column:
    value_node, container_node = node.args
    with _attribute_to_field(value_node):
        value = _evaluate_argument(node, 0, scope)
        if container_node.op == "array":
            return Column(is_in_list(node, value, partial(_evaluate_node, scope=scope)))
        return Column(is_in_container(value, _evaluate_node(container_node, scope)))


def _evaluate_let(node: Node, scope: Scope) -> Column:
    return _evaluate_argument(node, 1, scope.bind_variables({node.value: _evaluate_argument(node, 0, scope)}))


_EVALUATORS: dict[str, Callable[[Node, Scope], Column]] = {
    "literal": _evaluate_literal,
    "field": _evaluate_field,
    "row": lambda node, scope: scope.select_operand(Column(encode_json_objects(scope.batch), ColumnEncoding.JSON)),
    "variable": lambda node, scope: scope.get_variable(node.value),
    "let": _evaluate_let,
    "and": _evaluate_logical,
    "or": _evaluate_logical,
    "member": _evaluate_member,
    "not": lambda node, scope: Column(pc.invert(_evaluate_condition(node.args[0], scope, '"not"'))),
    "?:": _evaluate_conditional,
    "??": _evaluate_coalesce,
    "in": _evaluate_in,
}
