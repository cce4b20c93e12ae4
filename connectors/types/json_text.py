"""Splits and builds JSON text without decoding its values, so that every number keeps its digits.

Text in a column may contain NaN and Infinity. A reader passes `allows_nan=False` to reject them.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from operator import attrgetter, methodcaller
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import stringzilla as sz

from connectors.errors import BatchTooLargeError, InvalidValueError, truncate_value
from connectors.limits import MAX_BATCH_CELLS, MAX_COLUMNS, MAX_LINE_DEPTH, TOO_DEEP, TOO_MANY_COLUMNS
from connectors.types import arrays, non_finite

KINDS = ("null", "string", "boolean", "array", "object", "number")
_KIND_OF_BYTE = pa.array(
    [dict(zip(b'n"tf[{', (0, 1, 2, 2, 3, 4), strict=True)).get(byte, 5) for byte in range(256)], pa.int8()
)
_DEPTH_CHANGE_OF_BYTE = pa.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], pa.int32())
STRING_PATTERN = rb'"(?:[^"\\]++|\\.)*+"'
_ESCAPED_BYTES = bytes(range(32)) + b'"\\'
_ABSENT = msgspec.Raw(b"")
_ZERO_LENGTH = pa.scalar(0, pa.int32())
_CHUNK_BYTES = 1 << 17  # Field extraction is twice as fast when the decoded objects fit in the CPU cache.

_encode_lines = msgspec.json.Encoder().encode_lines
_OBJECT_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ARRAY_DECODER = msgspec.json.Decoder(list[msgspec.Raw])
_STRING_DECODER = msgspec.json.Decoder(str)
_DECIMAL_DECODER = msgspec.json.Decoder(float_hook=Decimal)
_CANONICAL_ENCODER = msgspec.json.Encoder(order="sorted", decimal_format="number")
_RAW_DECODER = msgspec.json.Decoder(msgspec.Raw)


class TooManyKeysError(InvalidValueError):
    pass


class SparseObjectsError(BatchTooLargeError):
    """The objects have so many distinct keys that one column per key would use too much memory."""

    def __init__(self, *arguments: object) -> None:
        super().__init__("the JSON objects have too many distinct keys to become columns. Pin the column as JSON.")


def classify_values(texts: pa.Array) -> pa.Array:
    """Return the index in `KINDS` of each value in `texts`."""
    codes = _KIND_OF_BYTE.take(arrays.get_bytes_at(texts, 0))
    return codes.fill_null(0) if codes.null_count else codes


def select_kind(kind: str, texts: pa.Array) -> pa.Array:
    """Return `texts` with null for every value that is not of `kind`."""
    return arrays.mask_values(pc.not_equal(classify_values(texts), KINDS.index(kind)), texts)


def mask_json_nulls(texts: pa.Array) -> pa.Array:
    return arrays.mask_values(pc.equal(texts, "null"), texts)


def list_keys(text: str) -> list[str]:
    return list(_decode_lines(_OBJECT_DECODER, text.encode())[0])


def get_field_text(text: str, key: str) -> str | None:
    value = _decode_lines(_OBJECT_DECODER, text.encode())[0].get(key)
    return None if value is None else non_finite.unmask_tokens(bytes(value)).decode()


def extract_fields(objects: pa.Array, names: Sequence[str], *, allows_nan: bool = True) -> dict[str, pa.Array]:
    """Return the JSON text of each key in `names`, null where it is absent. Raise `ValueError` for invalid JSON."""
    return _decode_fields(objects, tuple(names), forbid_unknown_keys=False, allows_nan=allows_nan)


def extract_all_fields(objects: pa.Array, limit: int = MAX_COLUMNS, *, allows_nan: bool = True) -> dict[str, pa.Array]:
    """Return the JSON text of every key of `objects`, in order of first occurrence.

    Raises `TooManyKeysError` for more than `limit` keys, `SparseObjectsError` if the columns would be too large, and
    `InvalidValueError` for a duplicate key.
    """
    non_null = objects.drop_null()
    if not len(non_null):
        return {}
    names = dict.fromkeys(list_keys(non_null[0].as_py()))
    fields = None
    max_key_count = max(MAX_BATCH_CELLS, len(arrays.get_data_buffer(objects))) // len(objects)
    if len(names) <= min(limit, max_key_count) and all(map(_is_simple_key, names)):
        with suppress(msgspec.ValidationError):
            fields = _decode_fields(objects, tuple(names), forbid_unknown_keys=True, allows_nan=allows_nan)
    if fields is None:
        for chunk in _iter_chunks(non_null):
            rows = _decode_lines(_OBJECT_DECODER, chunk, allows_nan=allows_nan)
            names.update(dict.fromkeys(chain.from_iterable(rows)))
            if len(names) > limit:
                raise TooManyKeysError(TOO_MANY_COLUMNS)
        if len(names) > max_key_count:
            raise SparseObjectsError
        is_sparse = len(names) * len(objects) > len(arrays.get_data_buffer(objects))
        fields = _scatter_fields(objects) if is_sparse else extract_fields(objects, tuple(names))
    _validate_unique_keys(objects, fields)
    return fields


def _scatter_fields(objects: pa.Array) -> dict[str, pa.Array]:
    """Extract every key of sparse `objects`, at a cost per entry instead of per row and key."""
    entry_counts, names, values = extract_entries(objects)
    row_indices = pc.list_parent_indices(arrays.build_lists(entry_counts, values))
    indices_by_name: dict[str, list[int]] = {}
    for index, name in enumerate(names.to_pylist()):
        indices_by_name.setdefault(name, []).append(index)
    return {
        name: pc.scatter(values.take(indices), row_indices.take(indices), max_index=len(objects) - 1)
        for name, indices in indices_by_name.items()
    }


def extract_items(lists: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the length of each JSON array in `lists`, and the flattened items."""
    if not arrays.contains_any_byte(lists, b'"\t'):
        contents = arrays.slice_bytes(lists, 1, -1)
        if not arrays.contains_any_byte(contents, b"["):  # No item can contain a comma.
            if arrays.contains_any_byte(contents, b" "):
                contents = pc.replace_substring(contents, " ", "")
            return arrays.split_strings(contents, ",")
    lengths: list[int] = []
    item_chunks = []
    for chunk in _iter_chunks(lists.drop_null()):
        rows = _decode_lines(_ARRAY_DECODER, chunk)
        lengths += map(len, rows)
        item_chunks.append(_encode_lines(chain.from_iterable(rows)))
    items = _split_encoded_values(b"".join(item_chunks))
    return arrays.expand_by_mask(pa.array(lengths, pa.int32()), lists.is_valid()), items


def parse_with_type(texts: pa.Array, type_: pa.DataType) -> pa.Array:
    """Parse `texts` as `type_` with Arrow's JSON reader.

    Raises `ValueError` for a value of another kind, and for a key that is duplicated or not in `type_`.
    """
    from pyarrow import json as arrow_json

    data = arrays.get_data_buffer(arrays.join_strings('{"":', texts.fill_null("null"), "}\n"))
    read_options = arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    parse_options = arrow_json.ParseOptions(pa.schema({"": type_}), unexpected_field_behavior="error")
    values = arrow_json.read_json(pa.py_buffer(data), read_options, parse_options)[0].chunk(0)
    values.validate(full=True)
    return values


def extract_entries(objects: pa.Array) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Return the entry count of each JSON object, the flattened keys, and the flattened values."""
    rows = _decode_lines(_OBJECT_DECODER, arrays.get_data_buffer(objects.drop_null()))
    entry_counts = arrays.expand_by_mask(pa.array(map(len, rows), pa.int32()), objects.is_valid())
    values = _split_encoded_values(_encode_lines(value for row in rows for value in row.values()))
    return entry_counts, pa.array(chain.from_iterable(rows), pa.string()), values


def build_objects(fields: Mapping[str, pa.Array], row_count: int, end: str = "", space: str = "") -> pa.Array:
    """Build JSON objects from the JSON text in `fields`, omitting null values.

    `end` is appended to each object, and `space` to each comma and colon.
    """
    keys = [f",{space}{quote_string(name)}:{space}" for name in fields]
    if not fields:
        return pa.repeat("{}" + end, row_count)
    if any(values.null_count for values in fields.values()):
        entries = [
            arrays.join_strings(key, values).fill_null("") for key, values in zip(keys, fields.values(), strict=True)
        ]
        return arrays.join_strings("{", arrays.slice_bytes(arrays.join_strings(*entries), 1 + len(space)), "}" + end)
    keys[0] = "{" + keys[0][1 + len(space) :]
    return arrays.join_strings(*chain.from_iterable(zip(keys, fields.values(), strict=True)), "}" + end)


def unquote_strings(strings: pa.Array) -> pa.Array:
    """Decode JSON `strings`."""
    if not arrays.contains_any_byte(strings, b"\\"):
        return arrays.slice_bytes(strings, 1, -1)
    decoded = _STRING_DECODER.decode_lines(arrays.get_data_buffer(strings.drop_null()))
    return arrays.expand_by_mask(pa.array(decoded, pa.string()), strings.is_valid())


def quote_strings(strings: pa.Array) -> pa.Array:
    if not arrays.contains_any_byte(strings, _ESCAPED_BYTES):
        return arrays.join_strings('"', strings, '"')
    quoted = arrays.split_lines(_encode_lines(strings.to_pylist()))
    return arrays.mask_values(strings.is_null(), quoted)


def quote_string(text: str) -> str:
    return msgspec.json.encode(text).decode()


def strip_line_breaks(texts: pa.Array) -> pa.Array:
    """Remove line breaks and outer whitespace from valid JSON, in which neither can be part of a value."""
    if arrays.contains_any_byte(texts, b"\r\n"):
        texts = pc.replace_substring_regex(texts, r"[\r\n]\s*", "")
    return pc.ascii_trim_whitespace(texts)


def normalize_values(texts: pa.Array) -> pa.Array:
    """Convert `texts` to canonical JSON: no whitespace or redundant escapes, sorted keys, and 7 for 7.0."""
    if not arrays.contains_any_byte(texts, b"\\[{.eE-"):
        return texts
    is_non_canonical = pc.match_substring_regex(texts, r'^[\[{]|^".*\\|^-0$|^-?[0-9.]+[eE]|^-?[0-9]+\.[0-9]*0$')
    return arrays.transform_selected(texts, is_non_canonical, normalize_text)


def normalize_text(text: str) -> str:
    try:
        return _CANONICAL_ENCODER.encode(_normalize_numbers(_decode_with_decimals(text))).decode()
    except RecursionError:
        raise InvalidValueError("the JSON is nested too deeply to be compared. Use a key with fewer levels.") from None


def _decode_with_decimals(text: str) -> Any:
    try:
        return _DECIMAL_DECODER.decode(text)
    except msgspec.DecodeError:
        return json.loads(text, parse_float=Decimal, parse_constant=msgspec.Raw)


def _normalize_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _normalize_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_normalize_numbers, value))
    if not isinstance(value, Decimal) or abs(value.adjusted()) > 400:
        return value
    digits = f"{value:f}"
    if "." in digits:
        digits = digits.rstrip("0").rstrip(".")
    return msgspec.Raw(digits if value else "0")


def validate_json(text: str | bytes, *, allows_nan: bool = False) -> None:
    """Raise `ValueError` unless `text` is exactly one JSON value."""
    data = text.encode() if isinstance(text, str) else text
    _validate_value_depth(data)
    _RAW_DECODER.decode(non_finite.mask_tokens(data) if allows_nan else data)


def is_well_formed(data: bytes, *, allows_nan: bool = False) -> bool:
    """Return whether `data` is exactly one JSON value. Unlike `validate_json`, it ignores `MAX_LINE_DEPTH`."""
    try:
        _RAW_DECODER.decode(non_finite.mask_tokens(data) if allows_nan else data)
    except ValueError, RecursionError:
        return False
    return True


def split_values(data: bytes, *, allows_nan: bool) -> pa.Array:
    """Return each top-level value of `data`, which has no carriage return, on one line. Raises `ValueError`."""
    try:
        values = _decode_lines(_RAW_DECODER, data, allows_nan=allows_nan)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    return strip_line_breaks(arrays.split_bytes(non_finite.unmask_tokens(b"\0".join([*values, b""])), "\0")[:-1])


def validate_depth(texts: pa.Array) -> None:
    """Raise `ValueError` if a value in `texts` has more than `MAX_LINE_DEPTH` levels."""
    if arrays.get_max_length(texts) > MAX_LINE_DEPTH:
        data, lengths = memoryview(texts.buffers()[2]), pc.binary_length(texts)
        is_long = pc.greater(lengths, MAX_LINE_DEPTH)
        starts = arrays.get_start_offsets(texts).filter(is_long).to_pylist()
        for start, length in zip(starts, lengths.filter(is_long).to_pylist(), strict=True):
            _validate_value_depth(data[start : start + length])


def _validate_value_depth(text: bytes | memoryview) -> None:
    if sz.count(text, b"[") + sz.count(text, b"{") > MAX_LINE_DEPTH:
        depth_changes = _DEPTH_CHANGE_OF_BYTE.take(arrays.as_uint8_array(re.sub(STRING_PATTERN, b"", text, flags=re.S)))
        if (pc.max(pc.cumulative_sum(depth_changes)).as_py() or 0) > MAX_LINE_DEPTH:
            raise ValueError(TOO_DEEP)


def _decode_lines(decoder: Any, data: bytes | memoryview, *, allows_nan: bool = True) -> list[Any]:
    """Decode the values in `data`. The raw values in the result may contain masked tokens."""
    try:
        rows: list[Any] = decoder.decode_lines(data)
    except msgspec.DecodeError as error:
        if not allows_nan or isinstance(error, msgspec.ValidationError):
            raise
        rows = decoder.decode_lines(non_finite.mask_tokens(data))
    return rows


def _split_encoded_values(lines: bytes) -> pa.Array:
    return arrays.split_lines(non_finite.unmask_tokens(lines))


def _iter_chunks(texts: pa.Array) -> Iterator[memoryview]:
    row_count = max(1, len(texts) * _CHUNK_BYTES // (len(arrays.get_data_buffer(texts)) + 1))
    return (arrays.get_data_buffer(texts.slice(start, row_count)) for start in range(0, len(texts), row_count))


def _is_simple_key(name: str) -> bool:
    return name.isprintable() and '"' not in name and "\\" not in name


@lru_cache(maxsize=256)
def _create_struct_decoder(names: tuple[str, ...], forbid_unknown_keys: bool) -> Any:
    keys_by_attribute = {f"f{index}": name for index, name in enumerate(names)}
    fields = [(attribute, msgspec.Raw, _ABSENT) for attribute in keys_by_attribute]
    return msgspec.json.Decoder(
        msgspec.defstruct("Row", fields, rename=keys_by_attribute, gc=False, forbid_unknown_fields=forbid_unknown_keys)
    )


def _decode_fields(
    objects: pa.Array, names: tuple[str, ...], *, forbid_unknown_keys: bool, allows_nan: bool
) -> dict[str, pa.Array]:
    non_null = objects.drop_null()
    getters: list[Any]
    if all(map(_is_simple_key, names)):
        decoder = _create_struct_decoder(names, forbid_unknown_keys)
        getters = [attrgetter(f"f{index}") for index in range(len(names))]
    else:
        decoder = _OBJECT_DECODER
        getters = [methodcaller("get", name, _ABSENT) for name in names]
    chunks_by_field: list[list[bytes]] = [[] for _ in names]
    row_count = 0
    for chunk in _iter_chunks(non_null):
        rows = _decode_lines(decoder, chunk, allows_nan=allows_nan)
        row_count += len(rows)
        for field_chunks, getter in zip(chunks_by_field, getters, strict=True):
            field_chunks.append(_encode_lines(map(getter, rows)))
    if row_count != len(non_null):
        raise ValueError("more than one JSON value")
    fields = {}
    for name, field_chunks in zip(names, chunks_by_field, strict=True):
        values = _split_encoded_values(b"".join(field_chunks))
        values = arrays.mask_values(pc.equal(pc.binary_length(values), _ZERO_LENGTH), values)
        fields[name] = arrays.expand_by_mask(values, objects.is_valid()) if objects.null_count else values
    return fields


def _validate_unique_keys(objects: pa.Array, fields: dict[str, pa.Array]) -> None:
    """Raise `InvalidValueError` if one of `objects` has a duplicate key.

    An object is parsed again only if it is longer than its extracted `fields`, and the difference is not the usual
    space after each comma and colon.
    """
    extra_bytes = pc.subtract(pc.binary_length(objects), 1)
    for name, values in fields.items():
        entry_bytes = pc.add(pc.binary_length(values), len(quote_string(name).encode()) + 2)
        extra_bytes = pc.subtract(extra_bytes, entry_bytes.fill_null(0))
    may_have_duplicate = pc.greater(extra_bytes, 4)
    if not may_have_duplicate.true_count:
        return
    has_usual_spacing = pc.equal(objects, build_objects(fields, len(objects), space=" "))
    for text in objects.filter(pc.and_not(may_have_duplicate, has_usual_spacing)).to_pylist():
        entries = json.loads(text, object_pairs_hook=list, parse_int=str, parse_float=str)
        for name, occurrence_count in Counter(key for key, _ in entries).most_common(1):
            if occurrence_count > 1:
                raise InvalidValueError(
                    f"the key {truncate_value(name)} appears twice in one object, so a value would be lost. Remove one."
                )
