"""Indexing, slicing and ranges. A missing element is nil."""

import pyarrow as pa
import pyarrow.compute as pc

from connectors.types import arrays
from connectors.types.column import Column, ColumnEncoding
from runner.expressions import nested
from runner.expressions.coercion import OperandTypeError, dispatch_by_kind, get_kind
from runner.expressions.limits import ITEM_BYTES, MAX_RANGE_LENGTH, RANGE_TOO_LONG, validate_size
from runner.expressions.nested import FlatArrays
from runner.expressions.objects import extract_entries, format_keys
from runner.expressions.operators import to_doubles

_SEQUENCE_KINDS = ("array", "string", "binary")
_MAX_INDEX = 2.0**31


def index_column(operation: str, container: Column, key: Column) -> Column:
    """Return the element of each value in `container` at `key`. An error names `operation`."""
    if container.encoding is ColumnEncoding.TYPED and get_kind(container.values.type) == "array":
        key = _convert_json_index(operation, key)
    return dispatch_by_kind(operation, _get_element, [container, key])


def slice_column(container: Column, *bounds: Column) -> Column:
    operands = [container, *(_convert_json_index("a slice", bound) for bound in bounds)]
    return dispatch_by_kind("a slice", _slice_values, operands)


def _convert_json_index(operation: str, index: Column) -> Column:
    """Convert a JSON `index` to integers, since a JSON operand would convert a typed result to JSON."""
    if index.encoding is not ColumnEncoding.JSON:
        return index
    return dispatch_by_kind(operation, _to_indices, [index], pa.int64())


def _to_indices(numbers: pa.Array) -> pa.Array:
    """Truncate `numbers` toward zero, and clamp them to a range that is safe for arithmetic."""
    if get_kind(numbers.type) != "number":
        raise OperandTypeError("Index an array or a string with a number, and an object with a string.")
    if numbers.type == pa.int64() and all(
        abs(bound or 0) <= _MAX_INDEX for bound in pc.min_max(numbers).as_py().values()
    ):
        return numbers
    clamped = pc.min_element_wise(to_doubles(numbers), _MAX_INDEX, skip_nulls=False)
    return pc.trunc(pc.max_element_wise(clamped, -_MAX_INDEX, skip_nulls=False)).cast(pa.int64())


def _get_element(values: pa.Array, index: pa.Array) -> pa.Array:
    """Return the item, character or member of each value at `index`. A negative index counts from the end."""
    if get_kind(values.type) == "object" and get_kind(index.type) not in ("array", "object"):
        return nested.to_typed_array(_find_members(values, index).get_last())
    flat = _flatten_sequences(values)
    return nested.to_typed_array(flat.get_items(_resolve_negative_index(index, flat.lengths)))


def _find_members(objects: pa.Array, keys: pa.Array) -> FlatArrays:
    """Return the values that each of `objects` has for its key in `keys`."""
    lengths, entry_keys, values = extract_entries(objects)
    expected_names = arrays.mask_values(keys.is_null(), format_keys(Column(keys)))
    is_match = pc.equal(format_keys(entry_keys), nested.repeat_values(expected_names, lengths))
    return FlatArrays(lengths, values).filter(is_match.fill_null(False))


def _slice_values(values: pa.Array, start: pa.Array, stop: pa.Array) -> pa.Array:
    """Slice each array or string from `start` to `stop`. A string is sliced by characters."""
    start, stop = _to_indices(start), _to_indices(stop)
    has_constant_bounds = len(start.unique()) == len(stop.unique()) == 1 and not start.null_count + stop.null_count
    if values.type == pa.string() and has_constant_bounds:
        return pc.utf8_slice_codeunits(values, start[0].as_py(), stop[0].as_py())
    flat = _flatten_sequences(arrays.mask_values(pc.or_(start.is_null(), stop.is_null()), values))
    indices, row_indices = nested.compute_item_indices(flat.lengths), nested.get_parent_indices(flat.lengths)
    starts, stops = (_resolve_negative_index(bound, flat.lengths).take(row_indices) for bound in (start, stop))
    lengths, items = flat.filter(pc.and_(pc.greater_equal(indices, starts), pc.less(indices, stops)))
    lists = arrays.build_lists(lengths, nested.to_typed_array(items))
    if values.type == pa.binary():
        return arrays.map_values(lists, bytes, pa.binary())
    return pc.binary_join(lists, "") if values.type == pa.string() else lists


def _flatten_sequences(values: pa.Array) -> FlatArrays:
    """Split arrays into items, strings into characters, and bytes into integers."""
    if get_kind(values.type) not in _SEQUENCE_KINDS:
        raise OperandTypeError("Expected an array or a string with a number, or an object with a key.")
    if get_kind(values.type) != "array":
        values = arrays.map_values(values, list, pa.list_(pa.string() if values.type == pa.string() else pa.int64()))
    return nested.flatten_lists(values)


def _resolve_negative_index(index: pa.Array, lengths: pa.Array) -> pa.Array:
    index = _to_indices(index)
    return pc.if_else(pc.less(index, 0), pc.add(index, lengths), index)


def build_ranges(start: pa.Array, end: pa.Array) -> pa.Array:
    """Return the integers from `start` to `end`, inclusive, for each row."""
    if get_kind(start.type) != "number" or get_kind(end.type) != "number":
        raise OperandTypeError("A range requires two integers.")
    is_nil = pc.or_(start.is_null(), end.is_null())
    start, end = (arrays.mask_values(is_nil, bound).cast(pa.int64()) for bound in (start, end))
    is_empty = pc.less(end, start)
    differences = pc.if_else(is_empty, -1, pc.subtract_checked(pc.if_else(is_empty, start, end), start))
    if (pc.max(differences).as_py() or 0) >= MAX_RANGE_LENGTH:
        raise ValueError(RANGE_TOO_LONG)
    lengths = pc.add(differences, 1)
    validate_size(ITEM_BYTES * (pc.sum(lengths).as_py() or 0))
    items = pc.add(start.take(nested.get_parent_indices(lengths)), nested.compute_item_indices(lengths))
    return arrays.build_lists(lengths, items)
