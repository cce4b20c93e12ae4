"""Comparison and membership for columns of any encoding. Nil equals only nil, and is not ordered."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from connectors.types import arrays
from connectors.types.column import Column, ColumnEncoding
from connectors.types.python import from_python
from connectors.types.text_format import DATE_PATTERN, INTEGER_PATTERN, TIMESTAMP_PATTERN, TIMESTAMPTZ_PATTERN
from runner.expressions import nested
from runner.expressions.coercion import (
    OperandTypeError,
    cast_to_inferred_type,
    coerce_text,
    dispatch_by_kind,
    get_kind,
    is_nil,
    split_by_kind,
    to_canonical_json,
    to_operand,
    to_utc_timestamps,
)
from runner.expressions.objects import extract_entries, format_keys
from runner.expressions.operators import compare_arrays
from runner.expressions.parser import Node, create_literal
from runner.expressions.rewriter import is_untyped

_MIN_LOOKUP_ITEMS = 5
_JSON_NUMBER_PATTERN = rf"{INTEGER_PATTERN}(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"


def coerce_literals(op: str, nodes: Sequence[Node], args: Sequence[Column]) -> list[Column]:
    """Return `args`, with each literal among `nodes` converted if it stands for a date, time, duration or UUID."""
    is_ordering = op not in ("==", "!=")
    can_parse_dates = any(
        column.encoding is ColumnEncoding.TEXT and (is_ordering or column.text_format.date_format) for column in args
    )
    if can_parse_dates and any(map(_is_date_literal, nodes)):
        return [
            Column(to_utc_timestamps(column)) if _is_date_literal(node) else column
            for node, column in zip(nodes, args, strict=True)
        ]
    if not any(map(_has_string_literal_syntax, args)):
        return list(args)
    return [
        replace(column, encoding=ColumnEncoding.TEXT)
        if node.op == "literal" and isinstance(node.value, str)
        else column
        for node, column in zip(nodes, args, strict=True)
    ]


def _is_date_literal(node: Node) -> bool:
    pattern = f"{DATE_PATTERN}|{TIMESTAMP_PATTERN}|{TIMESTAMPTZ_PATTERN}"
    return node.op == "literal" and bool(re.fullmatch(pattern, str(node.value)))


def _has_string_literal_syntax(column: Column) -> bool:
    """Return whether constants of the type of `column` are written as strings."""
    is_typed = column.encoding is ColumnEncoding.TYPED
    return is_typed and get_kind(column.values.type) in ("date", "time", "duration", "UUID")


def compare_columns(op: str, left: Column, right: Column) -> pa.Array:
    """Compare `left` with `right`. Nil equals only nil, and an ordering comparison with nil is false."""
    if op == "!=":
        return pc.invert(compare_columns("==", left, right))
    if {left.encoding, right.encoding} == {ColumnEncoding.TEXT, ColumnEncoding.JSON}:
        return _compare_text_with_json(op, left, right)
    operands = [_coerce_operand(left, right), _coerce_operand(right, left)]
    mismatch_result = False if op == "==" else None
    mask = dispatch_by_kind(f'"{op}"', partial(compare_arrays, op), operands, pa.bool_(), mismatch_result).values
    if not mask.null_count:
        return mask
    return pc.coalesce(mask, pc.and_(*map(is_nil, operands))) if op == "==" else mask.fill_null(False)


def _compare_text_with_json(op: str, left: Column, right: Column) -> pa.Array:
    """Compare the text in each row as the kind of the JSON value in that row."""
    is_text_left = left.encoding is ColumnEncoding.TEXT
    text, json = (left, right) if is_text_left else (right, left)
    mask = pc.and_(is_nil(left), is_nil(right)) if op == "==" else pa.repeat(False, len(left))
    for values in split_by_kind(json):
        operands = [text.with_values(arrays.mask_values(values.is_null(), text.values)), to_operand(Column(values))]
        operands[0] = coerce_text(values.type, operands[0])
        is_true = compare_columns(op, *(operands if is_text_left else reversed(operands)))
        mask = pc.or_(mask, pc.and_(is_true, values.is_valid()))
    return mask


def _coerce_operand(column: Column, other_operand: Column) -> Column:
    if other_operand.encoding is ColumnEncoding.TYPED:
        return coerce_text(other_operand.values.type, column)
    return cast_to_inferred_type(column)


def is_in_container(value: Column, container: Column) -> pa.Array:
    """Return whether each of `value` is an item of its array or a key of its object in `container`."""
    operands = [coerce_text(pa.json_(), container)]
    return dispatch_by_kind('"in"', partial(_contains_value, value), operands, pa.bool_()).values.fill_null(False)


def _contains_value(value: Column, container: pa.Array) -> pa.Array:
    value = value.with_values(arrays.mask_values(container.is_null(), value.values))
    if get_kind(container.type) == "object":
        lengths, keys, _ = extract_entries(container)
        value, items = Column(arrays.mask_values(is_nil(value), format_keys(value))), Column(format_keys(keys))
    elif get_kind(container.type) == "array":
        lengths, items = nested.flatten_lists(container)
    else:
        raise OperandTypeError('Expected an array or an object; for a substring, use "contains".')
    is_equal = compare_columns("==", value.with_values(nested.repeat_values(value.values, lengths)), items)
    return arrays.mask_values(lengths.is_null(), pc.greater(nested.sum_integers(lengths, is_equal), 0))


def resolve_untyped_literal(node: Node, value: Column) -> list[Node]:
    """Return the literals that an untyped `node` stands for when compared with `value`, or else `node` itself.

    A JSON `value` is compared with both the string and the parsed scalar.
    """
    if not is_untyped(node):
        return [node]
    text, parsed = create_literal(str(node.value)), create_literal(node.value.parse_scalar())
    if value.encoding is ColumnEncoding.JSON:
        return [text, parsed]
    return [parsed if get_kind(value.values.type) in ("number", "boolean") else text]


def is_in_list(node: Node, value: Column, evaluate: Callable[[Node], Column]) -> pa.Array:
    """Test `value` against the list of `node`: one lookup each for its strings and integers, then item by item.

    An item that the type of `value` can never equal is an error, unless the list has another that it can equal.
    """
    value_node, list_node = node.args
    items = [literal for item in list_node.args for literal in resolve_untyped_literal(item, value)]
    mask, has_comparable_item, mismatched_operands = pa.repeat(False, len(value)), False, None
    for python_type in (str, int):
        constants = [item.value for item in items if _is_literal_of_type(item, python_type)]
        if len(constants) >= _MIN_LOOKUP_ITEMS and (is_found := _try_set_lookup(value, constants)) is not None:
            mask, has_comparable_item = pc.or_(mask, is_found), True
            items = [item for item in items if not _is_literal_of_type(item, python_type)]
    for item in items:
        operands = coerce_literals("==", (value_node, item), (value, evaluate(item)))
        kinds = {get_kind(column.values.type) for column in operands if column.encoding is ColumnEncoding.TYPED}
        if len(kinds - {"nil"}) > 1:
            mismatched_operands = operands
        else:
            mask = pc.or_(mask, compare_columns("==", *operands))
            has_comparable_item |= "nil" not in kinds
    if mismatched_operands and not has_comparable_item:
        return compare_columns("==", *mismatched_operands)  # Raises the error.
    return mask


def _is_literal_of_type(node: Node, python_type: type) -> bool:
    return node.op == "literal" and type(node.value) is python_type


def _try_set_lookup(value: Column, constants: list[Any]) -> pa.Array | None:
    """Look up `value` in `constants`, which are all strings or all integers. Return None if it must be compared."""
    type_ = pa.string() if isinstance(constants[0], str) else pa.int64()
    has_other_kind = value.encoding is ColumnEncoding.TYPED and get_kind(value.values.type) != get_kind(type_)
    if value.text_format.date_format or has_other_kind:
        return None
    coerced = coerce_text(type_, value)
    if type_ == pa.string() and coerced.encoding is ColumnEncoding.TYPED:
        return pc.is_in(coerced.values, pa.array(constants))
    if value.encoding is ColumnEncoding.TEXT and not arrays.are_all_matching(coerced.values, _JSON_NUMBER_PATTERN):
        return None  # A number such as 007 or .5 has no canonical JSON text.
    return pc.is_in(to_canonical_json(coerced), to_canonical_json(from_python(constants)))
