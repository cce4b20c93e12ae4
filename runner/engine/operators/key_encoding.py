"""Encodes keys as text that is independent of the source format, and hashes them.

The split key encoding and the hash are frozen: a change would move rows between the parts of existing splits.
"""

import re
from array import array
from collections.abc import Sequence

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from connectors.batch.batch import Batch, attribute_errors_to_column
from connectors.errors import InvalidValueError
from connectors.types import arrays, json_text
from connectors.types.cast import cast_column
from connectors.types.column import Column, ColumnEncoding
from connectors.types.format import format_as_json, to_json
from connectors.types.json_text import build_objects
from connectors.types.text_format import BOOLEAN_PATTERN, INTEGER_PATTERN, TIMESTAMP_PATTERN, TIMESTAMPTZ_PATTERN
from runner.expressions.coercion import to_canonical_json

_DECIMAL_PATTERN = rf"{INTEGER_PATTERN}(?:\.[0-9]+)?(?:[eE][-+][0-9]{{1,3}})?"
_TYPED_STRING_PATTERN = f"{_DECIMAL_PATTERN}|{BOOLEAN_PATTERN}|{TIMESTAMP_PATTERN}|{TIMESTAMPTZ_PATTERN}"
_NON_CANONICAL_PATTERN = rf'^(?:[\[{{]|-0$|[^"].*[.eE][-+0-9]|" *(?:{_TYPED_STRING_PATTERN}) *"$)'
_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}


def encode_split_key(columns: Sequence[Column]) -> pa.Array:
    """Return the JSON text that a split hashes for `columns`. This encoding must never change."""
    texts = [_encode_key_column(column) for column in columns]
    return texts[0] if len(texts) == 1 else arrays.join_strings("[", pc.binary_join_element_wise(*texts, ","), "]")


def _encode_key_column(column: Column) -> pa.Array:
    values, text_format = column.values, column.text_format
    if column.encoding is ColumnEncoding.TYPED and pa.types.is_integer(values.type):
        return values.cast(pa.string())
    is_localized = text_format.thousands or text_format.decimal != "." or text_format.date_format
    if column.encoding is ColumnEncoding.TEXT and is_localized:
        numbers, dates = text_format.normalize_numbers(values), text_format.normalize_dates(values)
        column = Column(pc.if_else(arrays.match_pattern(numbers, _DECIMAL_PATTERN), numbers, dates))
    texts = json_text.mask_json_nulls(to_json(column))
    may_need_escapes = arrays.contains_any_byte(texts, b"\\<>&\xe2")
    if not may_need_escapes and _are_plain_strings(texts):
        return texts
    is_non_canonical = pc.match_substring_regex(texts, _NON_CANONICAL_PATTERN)
    if may_need_escapes:
        is_non_canonical = pc.or_(is_non_canonical, pc.match_substring_regex(texts, "[\\\\<>&\u2028\u2029]"))
    if not is_non_canonical.true_count:
        return texts
    is_quoted_integer = arrays.match_pattern(texts, '"(?:0|-?[1-9][0-9]*)"')
    texts = pc.if_else(is_quoted_integer, arrays.slice_bytes(texts, 1, -1), texts)
    return arrays.transform_selected(texts, pc.and_not(is_non_canonical, is_quoted_integer), _normalize_key_text)


def _are_plain_strings(texts: pa.Array) -> bool:
    """Return whether all `texts` are JSON strings whose first character cannot start a number, date or boolean."""
    if texts.null_count or arrays.get_distinct_bytes(texts, 0) != {ord('"')}:
        return False
    return arrays.get_distinct_bytes(texts, 1).isdisjoint(b" -0123456789tTfF")


def _normalize_key_text(text: str) -> str:
    if text.startswith('"'):
        unquoted = msgspec.json.decode(text).strip(" ")
        if re.fullmatch(f"{_DECIMAL_PATTERN}|{BOOLEAN_PATTERN}", unquoted):
            text = unquoted.lower()
        elif re.fullmatch(f"{TIMESTAMP_PATTERN}|{TIMESTAMPTZ_PATTERN}", unquoted):
            text = _normalize_timestamp(unquoted) or text
    return json_text.normalize_text(text).translate(_ESCAPES)


def _normalize_timestamp(text: str) -> str | None:
    if re.fullmatch(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d", text):
        return f'"{text[:10]}T{text[11:]}"'
    time_zone = "UTC" if re.fullmatch(TIMESTAMPTZ_PATTERN, text) else None
    for unit in ("us", "ns"):
        try:
            timestamps = cast_column(Column(pa.array([text])), pa.timestamp(unit, time_zone))
        except InvalidValueError:
            continue
        return str(format_as_json(timestamps)[0])
    return None


def hash_keys(seed: int, salt: str, keys: pa.Array) -> pa.Array:
    """Return the first 8 bytes of the SHA-256 of `seed`, `salt` and each key, as a big-endian integer."""
    hashes = array("Q", arrays.compute_sha256(keys, f"{seed}\0{salt}\0"))[::4]
    hashes.byteswap()
    return pa.Array.from_buffers(pa.uint64(), len(hashes), [None, pa.py_buffer(hashes)])


def encode_row_key(batch: Batch) -> pa.Array:
    """Return a string per row of `batch` that is equal exactly when all columns of two rows are equal."""
    batch = batch.materialize_columns()
    fields = {}
    for name in sorted(batch.columns):
        with attribute_errors_to_column(name):
            column = batch.columns[name]
            fields[name] = arrays.mask_values(column.values.is_null(), to_canonical_json(column))
    return build_objects(fields, len(batch))
