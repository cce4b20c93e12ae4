"""The limits on the size of an expression, and of the values that it computes."""

import pyarrow as pa

from connectors.errors import BatchTooLargeError
from connectors.limits import MIB
from connectors.types import arrays

MAX_NESTING_DEPTH = 64
MAX_PREDICATE_DEPTH = 8
MAX_REPEATED_NODES = 100_000
"""The syntax tree nodes that are copies of others, as in `a ?: b`, which stands for `a ? a : b`."""
MAX_RANGE_LENGTH = 1_000_000
MAX_REDUCE_STEPS = 10_000
MAX_VALUE_BYTES = 64 * MIB
ITEM_BYTES = 8
"""The minimum size of an array item, which needs an index even if it is nil."""

NESTED_TOO_DEEPLY = (
    f'the expression is nested more than {MAX_NESTING_DEPTH} levels deep. Split it, or use "in" with a list.'
)
RANGE_TOO_LONG = f'the range has more than {MAX_RANGE_LENGTH:,} items, which is the limit except after "in"'


def validate_size(size_bytes: float) -> None:
    """Raise `BatchTooLargeError` if `size_bytes`, the size of a value in all rows of a batch, is above the limit."""
    if size_bytes > MAX_VALUE_BYTES:
        raise BatchTooLargeError(
            f"the expression computes more than {MAX_VALUE_BYTES // MIB} MiB for one row, which is the limit. "
            'A predicate copies each value that it reads for every item, so compute what you can before it, with "let".'
        )


def measure_bytes(values: pa.Array) -> int:
    return max(int(values.nbytes), ITEM_BYTES * len(values), sum(map(measure_bytes, arrays.get_children(values))))
