"""Converts between objects and their entries. A lookup compares keys as strings."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import InvalidValueError, truncate_value
from connectors.types import arrays, json_text
from connectors.types.column import Column, ColumnEncoding
from connectors.types.format import format_as_json, to_text
from runner.expressions import nested
from runner.expressions.coercion import to_canonical_json, to_operand
from runner.expressions.nested import FlatArrays
from runner.expressions.ordering import assign_group_ids, find_first_occurrences


class Entries(NamedTuple):
    """The entries of one object for each row."""

    lengths: pa.Array
    """Null for a nil object."""
    keys: Column
    values: Column

    def to_column(self) -> Column:
        """Build maps, whose keys must be distinct as strings. Keys of other types are JSON, which can be nil."""
        has_string_keys = _is_string(self.keys)
        keys = format_keys(self.keys) if has_string_keys else pa.json_().wrap_array(to_canonical_json(self.keys))
        offsets = arrays.build_lists(self.lengths.fill_null(0), keys).offsets
        maps = pa.MapArray.from_arrays(offsets, keys, nested.to_typed_array(self.values), mask=self.lengths.is_null())
        return (
            Column(format_as_json(maps), ColumnEncoding.JSON) if nested.is_type_too_large(maps.type) else Column(maps)
        )


def extract_entries(objects: pa.Array) -> Entries:
    """Split the structs, maps or JSON `objects`. The values of a struct with fields of several types become JSON."""
    if pa.types.is_map(objects.type):
        lengths, entries = nested.flatten_lists(arrays.as_entry_lists(objects))
        keys, values = (to_operand(Column(child)) for child in entries.values.flatten())
        return Entries(lengths, keys, values)
    if pa.types.is_struct(objects.type) and len({field.type for field in objects.type}) == 1:
        fields = [to_operand(Column(child)) for child in objects.filter(objects.is_valid()).flatten()]
        lengths, values = nested.zip_columns(fields, len(fields[0]))
        keys = pa.array(objects.type.names).take(nested.compute_item_indices(lengths))
        return Entries(arrays.expand_by_mask(lengths, objects.is_valid()), Column(keys), values)
    lengths, keys, texts = json_text.extract_entries(format_as_json(objects))
    return Entries(lengths.cast(pa.int64()), Column(keys), Column(texts, ColumnEncoding.JSON))


def _is_string(column: Column) -> bool:
    return column.encoding is not ColumnEncoding.JSON and column.values.type == pa.string()


def format_keys(keys: Column) -> pa.Array:
    """Return the string for each of `keys`: "7" for 7 and 7.0, "true" for true, and "null" for nil."""
    if _is_string(keys):
        return keys.values.fill_null("null")
    texts = to_canonical_json(keys)
    if pc.match_substring_regex(texts, r"^[\[{]").true_count:
        raise InvalidValueError("an array or an object cannot be the key of an object. Convert it with toJSON().")
    return to_text(Column(texts, ColumnEncoding.JSON)).fill_null("null")


def group_by_key(flat: FlatArrays, keys: Column) -> tuple[pa.Array, Column, FlatArrays]:
    """Group the items of each array by `keys`, in order of first occurrence.

    Returns the group count of each row, the key of each group, and the items of each group. Raises
    `InvalidValueError` if two distinct keys of one row have the same string.
    """
    group_ids = assign_group_ids(FlatArrays(flat.lengths, keys))
    group_counts, group_keys = FlatArrays(flat.lengths, keys).filter(find_first_occurrences(group_ids))
    names = format_keys(group_keys)
    is_distinct = find_first_occurrences(assign_group_ids(FlatArrays(group_counts, Column(names))))
    if is_distinct.false_count:
        name = truncate_value(names.filter(pc.invert(is_distinct))[0].as_py())
        raise InvalidValueError(f"two keys of different types would both become {name}. Convert them to one type.")
    group_lengths = pc.value_counts(group_ids).field("counts")
    return group_counts, group_keys, FlatArrays(group_lengths, flat.items.take(pc.sort_indices(group_ids)))


def build_objects(values: FlatArrays, keys: Column) -> Column:
    """Build an object from each array of `values`. If a key is repeated, its last value is used."""
    entry_counts, group_keys, groups = group_by_key(values, keys)
    return Entries(entry_counts, group_keys, groups.get_last()).to_column()
