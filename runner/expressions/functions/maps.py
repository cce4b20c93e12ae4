"""The functions for objects, which expr-lang calls maps."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.column import Column
from runner.expressions import nested
from runner.expressions.coercion import to_operand
from runner.expressions.functions.arrays import create_array_kernel
from runner.expressions.functions.base import STRING_LIST, Function
from runner.expressions.nested import FlatArrays
from runner.expressions.objects import build_objects, extract_entries


def _list_keys(objects: pa.Array) -> pa.Array:
    lengths, keys, _ = extract_entries(objects)
    return nested.to_typed_array(nested.build_array_column(lengths, keys))


def _list_map_keys(args: Sequence[Column]) -> Column | None:
    """Return the keys of maps, which may not be strings. Return None for other objects."""
    maps = args[0].values
    return to_operand(Column(_list_keys(maps))) if pa.types.is_map(maps.type) else None


def _list_values(objects: pa.Array) -> pa.Array:
    lengths, _, values = extract_entries(objects)
    return nested.to_typed_array(nested.build_array_column(lengths, values))


def _list_pairs(objects: pa.Array) -> pa.Array:
    lengths, keys, values = extract_entries(objects)
    pairs = nested.zip_columns([keys, values], len(keys)).to_column()
    return nested.to_typed_array(nested.build_array_column(lengths, pairs))


def _build_from_pairs(flat: FlatArrays) -> Column:
    pairs = nested.flatten_arrays(flat.items, "a pair of fromPairs()")
    if pc.equal(pairs.lengths, 2).true_count < len(pairs.lengths):
        raise ValueError("each pair must be an array of a key and a value")
    return build_objects(FlatArrays(flat.lengths, pairs.get_items(1)), pairs.get_items(0))


def _merge_objects(*objects: pa.Array) -> pa.Array:
    parts = list(map(extract_entries, objects))
    keys = nested.concatenate_arrays([FlatArrays(part.lengths, part.keys) for part in parts])
    values = nested.concatenate_arrays([FlatArrays(part.lengths, part.values) for part in parts])
    return nested.to_typed_array(build_objects(values, keys.items))


FUNCTIONS = {
    "keys": Function(
        "object", "The keys, in their order in the object.", _list_keys, STRING_LIST, column_kernel=_list_map_keys
    ),
    "values": Function("object", "The values, in the same order.", _list_values),
    "toPairs": Function("object", "An array `[key, value]` for each key.", _list_pairs),
    "fromPairs": Function(
        "array",
        "The object with those `[key, value]` pairs. A repeated key gets its last value.",
        create_array_kernel(_build_from_pairs),
    ),
    "merge": Function(
        "object, object, object...", "The keys of all the objects, each with its last value.", _merge_objects
    ),
}
