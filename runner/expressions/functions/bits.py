"""The bitwise functions, on 64-bit two's complement integers."""

from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from runner.expressions.functions.base import INTEGER, Function


def _clamp_shift_counts(counts: pa.Array, max_count: int) -> pa.Array:
    if (min_count := pc.min(counts).as_py() or 0) < 0:
        raise ValueError(f"the shift count {min_count} is negative")
    return pc.min_element_wise(counts, max_count, skip_nulls=False)


def _shift_unsigned(kernel: Callable[..., pa.Array], values: pa.Array, counts: pa.Array) -> pa.Array:
    shifted = kernel(values.view(pa.uint64()), _clamp_shift_counts(counts, 64).view(pa.uint64())).view(INTEGER)
    return pc.multiply(shifted, pc.less(counts, 64).cast(INTEGER))  # Arrow ignores a shift by the type's width.


def _shift_right_signed(values: pa.Array, counts: pa.Array) -> pa.Array:
    # Arrow ignores a signed shift by 63, so the last bit is shifted separately.
    shifted = pc.shift_right(values, _clamp_shift_counts(counts, 62))
    return pc.shift_right(shifted, pc.greater(counts, 62).cast(INTEGER))


def _define_binary_function(doc: str, kernel: Callable[..., pa.Array]) -> Function:
    return Function("integer, integer", doc, kernel, INTEGER)


FUNCTIONS = {
    "bitand": _define_binary_function("The bitwise AND.", pc.bit_wise_and),
    "bitor": _define_binary_function("The bitwise OR.", pc.bit_wise_or),
    "bitxor": _define_binary_function("The bitwise XOR.", pc.bit_wise_xor),
    "bitnand": _define_binary_function(
        "The bitwise AND NOT: the first integer without the bits of the second.",
        lambda values, masks: pc.bit_wise_and(values, pc.bit_wise_not(masks)),
    ),
    "bitnot": Function("integer", "The bitwise NOT.", pc.bit_wise_not, INTEGER),
    "bitshl": _define_binary_function(
        "The integer shifted left. Bits beyond the 64th are discarded.", partial(_shift_unsigned, pc.shift_left)
    ),
    "bitshr": _define_binary_function("The integer shifted right, keeping its sign.", _shift_right_signed),
    "bitushr": _define_binary_function(
        "The integer shifted right as an unsigned 64-bit integer.", partial(_shift_unsigned, pc.shift_right)
    ),
}
