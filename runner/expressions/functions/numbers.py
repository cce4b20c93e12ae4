"""The numeric functions."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from runner.expressions.functions.base import DOUBLE, Function
from runner.expressions.operators import to_doubles


def round_values(mode: str, values: pa.Array, digit_counts: pa.Array | None = None) -> pa.Array:
    if pa.types.is_decimal(values.type) and values.type.precision < 38:  # Rounding 9.9 up adds a digit.
        values = values.cast(pa.decimal128(values.type.precision + 1, values.type.scale))
    if digit_counts is None:
        return values if pa.types.is_integer(values.type) else pc.round(values, 0, mode)
    return pc.round_binary(values, digit_counts.cast(pa.int32()), round_mode=mode)


FUNCTIONS = {
    "abs": Function("number", "The absolute value.", pc.abs_checked),
    "log2": Function(
        "number",
        "The binary logarithm of a positive number.",
        lambda values: pc.log2_checked(to_doubles(values)),
        DOUBLE,
    ),
    "ceil": Function("number", "The number rounded up.", partial(round_values, "up")),
    "floor": Function("number", "The number rounded down.", partial(round_values, "down")),
    "round": Function(
        "number, integer?",
        "The number rounded to the given count of decimal digits, with ties away from zero.",
        partial(round_values, "half_towards_infinity"),
    ),
}
