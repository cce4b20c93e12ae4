"""Adapters for operations that take a constant, or that have no Arrow kernel."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from connectors.types import arrays


def get_constant(values: pa.Array) -> Any:
    """Return the value that every row of `values` has, or None if the rows differ or one is null."""
    is_constant = len(values) and pc.equal(values, values[0]).true_count == len(values)
    return values[0].as_py() if is_constant else None


def encode_distinct(values: pa.Array) -> pa.Array:
    """Dictionary-encode `values`, without hashing them if they are constant."""
    if get_constant(values[:2]) is None or get_constant(values) is None:
        return values.dictionary_encode()
    indices = arrays.repeat_value(pa.array([0], pa.int32()), len(values))
    return pa.DictionaryArray.from_arrays(indices, values[:1], safe=False)


def map_distinct(values: pa.Array, function: Callable[[Any], Any], result_type: pa.DataType) -> pa.Array:
    """Apply the Python `function` once to each distinct non-null value of `values`."""
    encoded = encode_distinct(values)
    return arrays.map_values(encoded.dictionary, function, result_type).take(encoded.indices)


def apply_by_group(keys: pa.Array, kernel: Callable[..., pa.Array], *operands: pa.Array) -> pa.Array:
    """Call `kernel(key, *operands)` on the rows of each distinct value of `keys`, a dictionary array of strings.

    A row with a null key gives null. If no row has a key, `kernel` is called with an empty key and no rows.
    """
    if len(keys.dictionary) == 1 and not keys.null_count:
        return kernel(keys.dictionary[0].as_py(), *operands)
    order = pc.array_sort_indices(keys.indices)[: len(keys) - keys.null_count].view(pa.int64())
    results, start = [], 0
    for group in pc.value_counts(keys.indices.take(order)).to_pylist():
        row_indices = order.slice(start, group["counts"])
        key = keys.dictionary[group["values"]].as_py()
        results.append(kernel(key, *(values.take(row_indices) for values in operands)))
        start += group["counts"]
    results = results or [kernel("", *(values[:0] for values in operands))]
    return pa.concat_arrays(results).take(pc.inverse_permutation(order, max_index=len(keys) - 1))
