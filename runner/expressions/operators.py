"""Comparison and arithmetic on typed arrays, exact for any combination of numeric types."""

import operator
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from connectors.types import arrays
from connectors.types.cast import cast_column
from connectors.types.column import Column
from connectors.types.format import format_as_text
from runner.expressions.coercion import OperandTypeError, get_kind, to_canonical_json, to_utc_timestamps

_COMPARISON_KERNELS = {
    "==": (pc.equal, operator.eq),
    "<": (pc.less, operator.lt),
    ">": (pc.greater, operator.gt),
    "<=": (pc.less_equal, operator.le),
    ">=": (pc.greater_equal, operator.ge),
}
_ARITHMETIC_KERNELS = {
    "+": pc.add_checked,
    "-": pc.subtract_checked,
    "*": pc.multiply_checked,
    "/": pc.divide_checked,
    "%": pc.remainder_checked,
    "**": pc.power_checked,
}
_TEMPORAL_OPERATIONS = {
    ("-", "date", "date"),
    ("+", "date", "duration"),
    ("-", "date", "duration"),
    ("+", "duration", "date"),
    ("+", "duration", "duration"),
    ("-", "duration", "duration"),
}


def create_row_kernel(function: Callable[..., Any], result_type: pa.DataType) -> Callable[..., pa.Array]:
    """Create a kernel that calls `function` for each row without a null, for an operation that Arrow lacks."""

    def apply_to_rows(*operands: pa.Array) -> pa.Array:
        rows = zip(*(values.to_pylist() for values in operands), strict=True)
        return pa.array([None if None in row else function(*row) for row in rows], result_type)

    return apply_to_rows


def compare_arrays(op: str, left: pa.Array, right: pa.Array) -> pa.Array:
    kernel, python_operator = _COMPARISON_KERNELS[op]
    kind = get_kind(left.type)
    if kind != get_kind(right.type) or (op != "==" and kind in ("boolean", "array", "object")):
        raise OperandTypeError
    if kind in ("array", "object"):
        is_equal = kernel(to_canonical_json(Column(left)), to_canonical_json(Column(right)))
        return arrays.mask_values(pc.or_(left.is_null(), right.is_null()), is_equal)
    if kind == "date":
        return kernel(to_utc_timestamps(Column(left)), to_utc_timestamps(Column(right)))
    if kind == "UUID":
        return kernel(left.storage, right.storage)
    if kind != "number":
        return kernel(left, right)
    try:
        return kernel(*_unify_numbers(left, right, exact=True))
    except pa.ArrowInvalid:
        return create_row_kernel(partial(_compare_as_decimals, python_operator), pa.bool_())(left, right)


def _compare_as_decimals(compare: Callable[[Decimal, Decimal], bool], left: Any, right: Any) -> bool:
    left, right = Decimal(str(left)), Decimal(str(right))
    return not left.is_nan() and not right.is_nan() and compare(left, right)


def _unify_numbers(left: pa.Array, right: pa.Array, *, exact: bool) -> list[pa.Array]:
    """Cast `left` and `right` to types that Arrow can combine. A float is equivalent to its shortest decimal text.

    If `exact` is set, raises `pa.ArrowInvalid` where a cast to double could round.
    """
    types = (left.type, right.type)
    if any(map(pa.types.is_decimal, types)):
        if not any(map(pa.types.is_floating, types)):
            return [_to_decimal256(left), _to_decimal256(right)]
        if exact and max(arrays.get_max_length(format_as_text(values)) for values in (left, right)) > 15:
            raise pa.ArrowInvalid("too many digits for a double")
    if any(map(pa.types.is_floating, types)):
        return [
            values.cast(pa.float64()) if exact and pa.types.is_integer(values.type) else to_doubles(values)
            for values in (left, right)
        ]
    if pa.uint64() in types:
        return [_to_decimal256(left), _to_decimal256(right)]
    return [left.cast(pa.int64()), right.cast(pa.int64())]


def to_doubles(values: pa.Array) -> pa.Array:
    """Cast `values` to DOUBLE through their text, so that the FLOAT or DECIMAL 0.1 equals the DOUBLE 0.1."""
    if values.type == pa.float64() or pa.types.is_integer(values.type):
        return values.cast(pa.float64(), safe=False)
    return values.cast(pa.string()).cast(pa.float64())


def _to_decimal256(values: pa.Array) -> pa.Array:
    if not pa.types.is_decimal(values.type):
        return values.cast(pa.decimal256(20, 0))
    precision = values.type.precision
    if precision == 38 and _can_reduce_precision(values):
        precision = 37  # Arrow cannot multiply two decimals of precision 38, however few digits they use.
    return values.cast(pa.decimal256(precision, values.type.scale))


def _can_reduce_precision(values: pa.Array) -> bool:
    return bool((pc.max(pc.abs(values)).as_py() or 0) < 10 ** (37 - values.type.scale))


def apply_arithmetic(op: str, left: pa.Array, right: pa.Array) -> pa.Array:
    kinds = (get_kind(left.type), get_kind(right.type))
    if kinds == ("string", "string") and op == "+":
        return arrays.join_strings(left, right)
    if (op, *kinds) in _TEMPORAL_OPERATIONS:
        operands = [
            to_utc_timestamps(Column(values)) if get_kind(values.type) == "date" else values for values in (left, right)
        ]
        return _ARITHMETIC_KERNELS[op](*operands)
    if op == "*" and set(kinds) == {"duration", "number"}:
        return _multiply_durations(*((left, right) if kinds[0] == "duration" else (right, left)))
    if kinds != ("number", "number"):
        raise OperandTypeError
    if op in ("/", "**"):
        return _ARITHMETIC_KERNELS[op](to_doubles(left), to_doubles(right))
    result = _ARITHMETIC_KERNELS[op](*_unify_numbers(left, right, exact=False))
    if pa.types.is_decimal(result.type):
        return cast_column(Column(result), pa.decimal128(38, min(38, result.type.scale)))
    return result


def _multiply_durations(durations: pa.Array, factors: pa.Array) -> pa.Array:
    """Multiply `durations` by `factors`, rounding to microseconds unless they have nanoseconds."""
    type_ = durations.type if durations.type.unit == "ns" else pa.duration("us")
    products = apply_arithmetic("*", durations.cast(type_).view(pa.int64()), factors)
    return (products if pa.types.is_integer(products.type) else pc.round(products)).cast(pa.int64()).view(type_)
