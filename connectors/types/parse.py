"""Parses strings into scalar types exactly."""

import re
from base64 import b64decode
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from connectors.types import arrays, json_text
from connectors.types.text_format import (
    DATE_PATTERN,
    LENIENT_NUMBER_PATTERN,
    TIME_PATTERN,
    TIMESTAMP_PATTERN,
    TIMESTAMPTZ_PATTERN,
    TextFormat,
)

_BOOLEAN_LITERALS = pa.array(["true", "t", "yes", "1", "false", "f", "no", "0"])
_NON_FINITE_PATTERN = "(?i:[-+]?(?:nan|inf|infinity))"
_SECONDS_PATTERN = r"\d+(?:\.\d{1,9})?"
_DURATION_REGEX = re.compile(rf"(-?)(\d+):([0-5]\d):({_SECONDS_PATTERN})")
_ISO_INTERVAL_REGEX = re.compile(
    rf"P(?=.)(?:(-?\d+)Y)?(?:(-?\d+)M)?(?:(-?\d+)D)?(?:T(?:(-?\d+)H)?(?:(-?\d+)M)?(?:(-?{_SECONDS_PATTERN})S)?)?"
)


def parse_strings(strings: pa.Array, target: pa.DataType, text_format: TextFormat) -> pa.Array:
    """Parse `strings` in `text_format` as `target`. Raise `ValueError` if one is invalid or would change in value."""
    if pa.types.is_string(target) or pa.types.is_large_string(target):
        return strings.cast(target)
    if target == pa.json_():
        for text in strings.drop_null().to_pylist():
            json_text.validate_json(text)
        return target.wrap_array(strings)
    if pa.types.is_boolean(target):
        return _parse_booleans(strings, text_format)
    if pa.types.is_floating(target) or pa.types.is_integer(target) or pa.types.is_decimal(target):
        numbers = text_format.normalize_numbers(strings)
        text_format.validate_decimal_points(numbers)
        return _parse_floats(numbers, target) if pa.types.is_floating(target) else _parse_exact_numbers(numbers, target)
    if pa.types.is_timestamp(target):
        pattern = TIMESTAMPTZ_PATTERN if target.tz else f"{TIMESTAMP_PATTERN}|{DATE_PATTERN}"
        return _parse_timestamps(_require_pattern(text_format.normalize_dates(strings), pattern), target)
    if pa.types.is_date(target):
        dates = _require_pattern(
            text_format.normalize_dates(strings), rf"{DATE_PATTERN}(?:[T ]00:00(?::00(?:\.0+)?)?)?"
        )
        return arrays.slice_bytes(dates, 0, 10).cast(target)
    if pa.types.is_time(target):
        times = _require_pattern(text_format.trim_whitespace(strings), TIME_PATTERN)
        return _parse_timestamps(arrays.join_strings("1970-01-01 ", times), pa.timestamp(target.unit)).cast(target)
    if pa.types.is_duration(target):
        durations = arrays.map_values(text_format.trim_whitespace(strings), _parse_nanoseconds, pa.duration("ns"))
        return durations.cast(target)
    if pa.types.is_interval(target):
        return arrays.map_values(text_format.trim_whitespace(strings), _parse_interval, target)
    if target == pa.uuid():
        return _parse_uuids(text_format.trim_whitespace(strings))
    if pa.types.is_binary(target) or pa.types.is_large_binary(target) or pa.types.is_fixed_size_binary(target):
        return arrays.map_values(strings, lambda text: b64decode(text, validate=True), target)
    raise ValueError(target)


def _require_pattern(strings: pa.Array, pattern: str) -> pa.Array:
    if not arrays.are_all_true(arrays.match_pattern(strings, pattern)):
        raise ValueError(pattern)
    return strings


def _parse_booleans(strings: pa.Array, text_format: TextFormat) -> pa.Array:
    indices = pc.index_in(strings, _BOOLEAN_LITERALS)
    if indices.null_count != strings.null_count:
        strings = pc.ascii_lower(text_format.trim_whitespace(strings))
        indices = pc.index_in(strings, _BOOLEAN_LITERALS)
    if indices.null_count != strings.null_count:
        raise ValueError("boolean")
    return pc.less(indices, len(_BOOLEAN_LITERALS) // 2)


def _parse_floats(strings: pa.Array, target: pa.DataType) -> pa.Array:
    values = strings.cast(target)
    _require_pattern(strings.filter(pc.invert(pc.is_finite(values))), _NON_FINITE_PATTERN)
    return values


def _parse_exact_numbers(strings: pa.Array, target: pa.DataType) -> pa.Array:
    if pa.types.is_integer(target):
        try:
            if not arrays.contains_any_byte(strings, b"xX"):  # Arrow would parse 0x10 as 16.
                return strings.cast(target)
        except pa.ArrowInvalid:
            pass
        return _parse_exact_numbers(strings, pa.decimal128(38, 0)).cast(target)
    _require_pattern(strings, LENIENT_NUMBER_PATTERN)
    if _can_overflow(strings, target):  # Arrow's cast would wrap around without an error.
        return arrays.map_values(strings, lambda text: _parse_decimal(text, target), target)
    return strings.cast(target)


def _can_overflow(numbers: pa.Array, target: pa.DataType) -> bool:
    max_length, integer_digits = arrays.get_max_length(numbers), target.precision - target.scale
    if max_length > 38 or arrays.contains_any_byte(numbers, b"eE"):
        return True
    overflow_pattern = f"[-+]?0*[1-9][0-9]{{{integer_digits}}}.*"
    return max_length > integer_digits and bool(arrays.match_pattern(numbers, overflow_pattern).true_count)


def _parse_decimal(text: str, target: pa.DataType) -> Decimal:
    number = Decimal(text)
    rescaled = Decimal(f"{number:.{target.scale}f}")
    if rescaled != number or (number and number.adjusted() >= target.precision - target.scale):
        raise ValueError(text)
    return rescaled


def _parse_timestamps(strings: pa.Array, target: pa.DataType) -> pa.Array:
    try:
        return strings.cast(target)
    except pa.ArrowInvalid:  # Arrow rejects fractional digits beyond the unit's precision, even zeros.
        return pc.replace_substring_regex(strings, r"(?:(\.[0-9]*[1-9])|\.)0*($|[-+Z])", r"\1\2").cast(target)


def _parse_interval(text: str) -> tuple[int, int, int]:
    """Return the months, days and nanoseconds of `text`, which is `H:MM:SS` or an ISO 8601 duration."""
    if duration_match := _DURATION_REGEX.fullmatch(text):
        seconds = int(duration_match[2]) * 3600 + int(duration_match[3]) * 60 + Decimal(duration_match[4])
        return 0, 0, int(seconds * 10**9) * (-1 if duration_match[1] else 1)
    if iso_match := _ISO_INTERVAL_REGEX.fullmatch(text):
        years, months, days, hours, minutes, seconds = (Decimal(part or 0) for part in iso_match.groups())
        return int(years * 12 + months), int(days), int((hours * 3600 + minutes * 60 + seconds) * 10**9)
    raise ValueError(text)


def _parse_nanoseconds(text: str) -> int:
    months, days, nanoseconds = _parse_interval(text)
    if months:
        raise ValueError(text)
    return days * 86_400 * 10**9 + nanoseconds


def _parse_uuids(strings: pa.Array) -> pa.Array:
    digits = _require_pattern(pc.replace_substring(strings.drop_null(), "-", ""), "[0-9a-fA-F]{32}")
    data = pa.py_buffer(bytes.fromhex(str(arrays.get_data_buffer(digits), "ascii")))
    storage = pa.Array.from_buffers(pa.binary(16), len(digits), [None, data])
    return pa.uuid().wrap_array(arrays.expand_by_mask(storage, strings.is_valid()))
