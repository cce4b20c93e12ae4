"""Vectorized operations on Arrow arrays and their buffers, without a Python object per row."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import stringzilla as sz

from connectors.errors import InvalidValueError, RunnerError


def join_strings(*parts: Any) -> pa.Array:
    """Concatenate strings row by row. A null part makes the row null."""
    return pc.binary_join_element_wise(*parts, "")


def split_lines(data: bytes) -> pa.Array:
    """Split `data`, in which every line ends with a newline, into lines."""
    return split_bytes(data, "\n")[:-1]


def split_bytes(data: bytes | memoryview, separator: str) -> pa.Array:
    """Split `data` at `separator`, four times as fast as Arrow, which scans one byte at a time."""
    parts = sz.split(data, separator)
    if not parts.tape_address:  # If all parts are empty there are no buffers, and reading their size would crash.
        return pa.repeat("", len(parts))
    offsets = pa.foreign_buffer(parts.offsets_address, parts.offsets_nbytes, parts)
    tape = pa.foreign_buffer(parts.tape_address, parts.tape_nbytes, parts)
    return pa.Array.from_buffers(pa.string(), len(parts), [None, offsets, tape])


def split_strings(strings: pa.Array, separator: str) -> tuple[pa.Array, pa.Array]:
    """Split `strings` at the one-byte `separator`, and return the part count per string and the flattened parts.

    An empty string has no parts.
    """
    terminated = join_strings(mask_values(pc.equal(strings, ""), strings), separator)
    parts = split_bytes(get_data_buffer(terminated), separator)
    part_offsets = pc.add(get_start_offsets(parts), pa.arange(0, len(parts)).cast(pa.int32(), safe=False))
    ends = pc.search_sorted(part_offsets, pc.cumulative_sum(pc.binary_length(terminated).fill_null(0))).cast(pa.int32())
    return mask_values(strings.is_null(), pc.coalesce(pc.pairwise_diff(ends), ends)), parts[:-1]


def get_data_buffer(strings: pa.Array) -> memoryview:
    """Return the contiguous bytes of `strings` without copying them."""
    _, offsets, data = strings.buffers()
    if not len(strings) or data is None:
        return memoryview(b"")
    bounds = memoryview(offsets).cast("B")[: 4 * (strings.offset + len(strings) + 1)].cast("i")
    return memoryview(data).cast("B")[bounds[strings.offset] : bounds[-1]]


def as_uint8_array(data: Any) -> pa.Array:
    return pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)])


def get_start_offsets(strings: pa.Array) -> pa.Array:
    """Return the offset of each string in the data buffer."""
    return pa.Array.from_buffers(pa.int32(), len(strings), strings.buffers()[:2], offset=strings.offset)


def get_bytes_at(strings: pa.Array, index: int) -> pa.Array:
    """Return the byte at `index` of each string. All `strings` must be longer than `index`."""
    return as_uint8_array(strings.buffers()[2] or b"")[index:].take(get_start_offsets(strings))


def get_distinct_bytes(strings: pa.Array, index: int) -> set[int]:
    return set(get_bytes_at(strings, index).unique().to_pylist())


def contains_any_byte(strings: pa.Array, characters: bytes) -> bool:
    """Return whether the data buffer of `strings` contains any of `characters`.

    This is many times faster than a match per row, but the buffer may include the bytes of null rows.
    """
    return bool(sz.find_first_of(get_data_buffer(strings), characters) >= 0)


def slice_bytes(strings: pa.Array, start: int, stop: int | None = None) -> pa.Array:
    return pc.binary_slice(strings.view(pa.binary()), start, 2**31 if stop is None else stop).view(pa.string())


def match_pattern(strings: pa.Array, pattern: str) -> pa.Array:
    """Return a mask of the `strings` that match the RE2 `pattern` in full."""
    return pc.match_substring_regex(strings, f"^(?:{pattern})$")


def are_all_matching(strings: pa.Array, pattern: str) -> bool:
    """Return whether all non-null `strings` match `pattern`, which must not match a newline.

    One match over the joined strings is several times faster than a match per row.
    """
    non_null = strings.drop_null()
    if not len(non_null) or contains_any_byte(non_null, b"\n"):
        return not len(non_null)
    lines = pc.binary_join(pa.ListArray.from_arrays([0, len(non_null)], non_null), "\n")
    return are_all_true(match_pattern(lines, f"(?:{pattern})(?:\n(?:{pattern}))*"))


def are_all_true(mask: pa.Array) -> bool:
    """Return whether `mask` has no false value. Nulls are ignored."""
    return not mask.false_count


def compute_sha256(strings: pa.Array, prefix: str = "") -> bytearray:
    """Return the concatenated digests of `prefix` plus each string. A null is hashed as the empty string."""
    # The join also creates an array without a slice offset, which StringZilla would ignore.
    messages = join_strings(prefix, strings.fill_null(""))
    digests = bytearray(32 * len(strings))
    sz.Sha256s(len(strings)).update(sz.Strs(messages, view=True)).digest(out=digests)
    return digests


def get_max_length(strings: pa.Array) -> int:
    return pc.max(pc.binary_length(strings)).as_py() or 0


def repeat_value(value: pa.Array, count: int) -> pa.Array:
    """Repeat the unsliced one-element array `value` `count` times.

    This is faster than `pa.repeat`, which copies one value at a time.
    """
    if pa.types.is_integer(value.type) or pa.types.is_floating(value.type):
        data = value.buffers()[1].to_pybytes()[: value.type.byte_width] * count
        return pa.Array.from_buffers(value.type, count, [None, pa.py_buffer(data)])
    return pa.concat_arrays([pa.repeat(value[0], 512)] * (count // 512 + 1))[:count]


def mask_values(mask: pa.Array, values: pa.Array) -> pa.Array:
    """Return `values` with null wherever `mask` is true."""
    if not mask.true_count:
        return values
    return values.take(pc.if_else(mask, None, pa.arange(0, len(values))))


def expand_by_mask(values: pa.Array, mask: pa.Array) -> pa.Array:
    """Invert a filter: return `values` at the indices where `mask` is true, and null elsewhere."""
    if len(values) == len(mask):
        return values
    mask = mask.fill_null(False)
    return values.take(pc.if_else(mask, pc.cumulative_sum(mask.cast(pa.int64()), start=-1), None))


def transform_selected(strings: pa.Array, mask: pa.Array, function: Callable[[str], str]) -> pa.Array:
    """Apply the Python `function` to the `strings` that `mask` selects, and keep the others."""
    if not mask.true_count:
        return strings
    mask = mask.fill_null(False)
    transformed = pa.array(map(function, strings.filter(mask).to_pylist()), pa.string())
    return pc.replace_with_mask(strings, mask, transformed)


def map_values(values: pa.Array, function: Callable[[Any], Any], result_type: pa.DataType) -> pa.Array:
    """Apply the Python `function` to every non-null value."""
    return pa.array([None if value is None else function(value) for value in values.to_pylist()], result_type)


def is_list(type_: pa.DataType) -> bool:
    return isinstance(type_, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(type_)


def build_lists(lengths: pa.Array, items: pa.Array) -> pa.Array:
    """Group `items` into lists of the given `lengths`. A null length gives a null list."""
    ends = pc.cumulative_sum(lengths.cast(pa.int32()).fill_null(0))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    return pa.ListArray.from_arrays(offsets, items, mask=lengths.is_null() if lengths.null_count else None)


def get_list_items(lists: pa.Array) -> pa.Array:
    """Return the items of all `lists`. Arrow's `flatten` fails if there are none and they would contain JSON."""
    return lists.flatten() if pc.max(pc.list_value_length(lists)).as_py() else lists.values[:0]


def as_entry_lists(maps: pa.Array) -> pa.Array:
    """Cast `maps` to lists of key-value structs."""
    return maps.cast(pa.list_(pa.struct([maps.type.key_field, maps.type.item_field])))


def get_children(values: pa.Array) -> list[pa.Array]:
    """Return the fields of structs, the items of lists or the entries of maps, and no arrays for any other type."""
    if pa.types.is_struct(values.type):
        return list(values.flatten())
    if pa.types.is_map(values.type):
        return [get_list_items(as_entry_lists(values))]
    return [get_list_items(values)] if is_list(values.type) else []


def measure_dictionary_values(values: pa.Array) -> int:
    """Return the maximum number of bytes by which one value or list item grows when its dictionaries are decoded."""
    if pa.types.is_dictionary(values.type):
        dictionary = normalize_layout(values.dictionary)
        return get_max_length(dictionary) if dictionary.type in (pa.string(), pa.binary()) else 0
    return sum(map(measure_dictionary_values, get_children(values))) if "dictionary" in str(values.type) else 0


def normalize_layout(values: pa.Array) -> pa.Array:
    """Convert dictionary, large, view, half-float and extension arrays to the layouts that the kernels expect."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if values.type in (pa.large_string(), pa.string_view()):
        return values.cast(pa.string())
    if values.type in (pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(values.type):
        return values.cast(pa.binary())
    if values.type == pa.float16():
        return values.cast(pa.float32())
    if isinstance(values, pa.ExtensionArray) and values.type != pa.uuid():
        storage = normalize_layout(values.storage)
        return pa.json_().wrap_array(storage) if isinstance(values.type, pa.JsonType) else storage
    return values


def iter_at_least_one_batch(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """Yield the batches of `reader`, or one empty batch with its schema if it has none."""
    is_empty = True
    for record_batch in reader:
        is_empty = False
        yield record_batch
    if is_empty:
        yield pa.record_batch([pa.nulls(0, field.type) for field in reader.schema], schema=reader.schema)


def validate_finite_dates(values: pa.Array) -> None:
    """Raise `InvalidValueError` for an infinite date, which reaches Arrow as a value at the limit of its range."""
    for child in get_children(values):
        validate_finite_dates(child)
    if pa.types.is_date(values.type) or pa.types.is_timestamp(values.type):
        ticks = values.view(pa.int32() if values.type == pa.date32() else pa.int64())
        max_ticks = 2 ** (values.type.bit_width - 1) * 0.999
        if any(abs(bound or 0) > max_ticks for bound in pc.min_max(ticks).as_py().values()):
            raise InvalidValueError(
                "an infinite date is not supported. Cast the column to text in a query, or exclude such rows."
            )


def validate_time_range(values: pa.Array) -> None:
    """Raise `InvalidValueError` for the time 24:00:00, which Python would convert to 00:00:00."""
    if "time" not in str(values.type):
        return
    for child in get_children(values):
        validate_time_range(child)
    if pa.types.is_time(values.type):
        max_nanoseconds = pc.max(values.cast(pa.time64("ns")).view(pa.int64())).as_py() or 0
        if max_nanoseconds >= 86_400 * 10**9:
            raise InvalidValueError("the time 24:00:00 is not supported. Cast the column to text in a query.")


def find_first_failure(
    row_count: int, process_range: Callable[[int, int], object], errors: Any = RunnerError
) -> tuple[int, Any] | None:
    """Bisect `row_count` rows to the first for which `process_range(start, row_count)` raises one of `errors`.

    Returns the row's index and the error, or None if that row does not fail in isolation.
    """
    start = 0
    while row_count > 1:
        half = row_count // 2
        try:
            process_range(start, half)
        except errors:
            row_count = half
        else:
            start, row_count = start + half, row_count - half
    try:
        process_range(start, row_count)
    except errors as error:
        return start, error
    return None
