"""Converts between Python objects and columns. Arrow's own conversion silently coerces mixed values."""

import datetime as dt
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import InvalidValueError, summarize_error, truncate_value
from connectors.types import arrays, infer, json_text
from connectors.types.cast import cast_column
from connectors.types.column import Column, ColumnEncoding
from connectors.types.format import format_as_text, is_number
from connectors.types.inferred_type import create_mixed_types_error
from connectors.types.type_names import TIMESTAMPTZ, format_type

_ARROW_TYPES: dict[type, pa.DataType] = {
    str: pa.string(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    bytes: pa.binary(),
    dt.datetime: pa.timestamp("us"),
    dt.date: pa.date32(),
    dt.time: pa.time64("us"),
    dt.timedelta: pa.duration("us"),
    UUID: pa.uuid(),
    pa.MonthDayNano: pa.month_day_nano_interval(),
}
_BUILTIN_CONVERTERS: list[tuple[Any, Any]] = [
    (str, str.__str__),
    (int, int),
    (float, float),
    (Mapping, dict),
    (list | tuple, list),
]
_NUMBER_TYPES = {int, float, Decimal}
_NON_FINITE_MESSAGE = "JSON cannot represent NaN or infinity."


def _parse_json_float(text: str) -> float | Decimal:
    number = float(text)
    is_short = len(text) <= infer.SAFE_DIGITS and "e" not in text.lower()
    return number if is_short or Decimal(repr(number)) == Decimal(text) else Decimal(text)


_decode_lines = msgspec.json.Decoder(float_hook=_parse_json_float).decode_lines
_encode_lines = msgspec.json.Encoder(decimal_format="number", enc_hook=lambda value: value.tolist()).encode_lines


def to_python(column: Column) -> list[Any]:
    """Convert `column` to Python objects.

    JSON is decoded, with `Decimal` for a number that a float would round. Maps become dicts.
    """
    values = column.values if column.encoding is not ColumnEncoding.TYPED else arrays.normalize_layout(column.values)
    if values.type == pa.json_() or column.encoding is ColumnEncoding.JSON:
        texts = json_text.strip_line_breaks(getattr(values, "storage", values)).fill_null("null")
        try:
            return _decode_lines(arrays.get_data_buffer(arrays.join_strings(texts, "\n")))
        except msgspec.DecodeError:  # Only the json module decodes NaN and Infinity.
            return list(map(json.JSONDecoder(parse_float=_parse_json_float).decode, texts.to_pylist()))
    if "extension<arrow.json>" in str(values.type):
        return _convert_nested_json(values)
    arrays.validate_time_range(values)
    try:
        rows: list[Any] = values.to_pylist(maps_as_pydicts="strict" if "map<" in str(values.type) else None)
    except (ValueError, OverflowError, KeyError) as error:
        raise InvalidValueError(
            f"Python cannot represent this {format_type(values.type)} value: {summarize_error(error)}"
        ) from None
    return rows


def _convert_nested_json(values: pa.Array) -> list[Any]:
    validity = values.is_valid().to_pylist()
    if pa.types.is_struct(values.type):
        rows = zip(*(to_python(Column(child)) for child in values.flatten()), strict=True)
        return [
            dict(zip(values.type.names, row, strict=True)) if is_valid else None
            for row, is_valid in zip(rows, validity, strict=True)
        ]
    lists = arrays.as_entry_lists(values) if pa.types.is_map(values.type) else values
    items = iter(to_python(Column(lists.flatten())))
    item_lists = [
        None if length is None else [next(items) for _ in range(length)]
        for length in pc.list_value_length(lists).to_pylist()
    ]
    if not pa.types.is_map(values.type):
        return item_lists
    return [row and dict(entry.values() for entry in row) for row in item_lists]


def try_build_strings(values: Sequence[Any]) -> pa.Array | None:
    """Convert `values` in one pass if all are valid strings without a NUL character. Otherwise return None."""
    with suppress(TypeError, UnicodeError):
        strings = arrays.split_bytes("\0".join(values).encode(), "\0")
        return strings if len(strings) == len(values) else None
    return None


def from_python(values: Sequence[Any]) -> Column:
    """Create a column with the type of `values`. Dicts and lists are encoded as JSON, for later type inference."""
    if (strings := try_build_strings(values)) is not None:
        return Column(strings)
    python_types = set(map(type, values)) - {type(None)}
    if not python_types <= _ARROW_TYPES.keys() | {Decimal, dict, list}:
        values = list(map(_to_builtin, values))
        python_types = set(map(type, values)) - {type(None)}
    if not python_types:
        return Column(pa.nulls(len(values)))
    if python_types & {dict, list}:
        return Column(_encode_json(values), ColumnEncoding.JSON)
    if python_types <= _NUMBER_TYPES:
        return _build_number_column(values, python_types)
    if len(python_types) > 1:
        raise create_mixed_types_error(*sorted(python_type.__name__ for python_type in python_types)[:2])
    type_ = _ARROW_TYPES[python_type := python_types.pop()]
    if python_type in (dt.datetime, dt.time):
        awareness = {value.tzinfo is not None for value in values if value is not None}
        if awareness == {True, False} or (True in awareness and python_type is dt.time):
            raise create_mixed_types_error("zoned", "naive")
        type_ = TIMESTAMPTZ if True in awareness else type_
    try:
        return Column(pa.array(values, type_))
    except UnicodeError:
        raise InvalidValueError("the string contains a lone surrogate, which is not valid Unicode.") from None


def from_python_with_type(values: Sequence[Any], target: pa.DataType) -> pa.Array:
    """Convert `values` to the declared type `target`, with the restrictions of `cast_to_declared_type`."""
    if target == pa.json_():
        return target.wrap_array(json_text.mask_json_nulls(_encode_json(values)))
    if pa.types.is_nested(target):
        return _build_nested_array(values, target)
    try:
        column = from_python(values)
    except InvalidValueError:
        if len(values) == 1:
            raise
        half = len(values) // 2
        return pa.concat_arrays([from_python_with_type(part, target) for part in (values[:half], values[half:])])
    return cast_to_declared_type(column, target)


def cast_to_declared_type(column: Column, target: pa.DataType) -> pa.Array:
    """Cast like `cast_column`, but reject a conversion between categories such as text, number and boolean.

    A string may still be parsed as a decimal, or as a type in the category "other", such as a date.
    """
    values = arrays.normalize_layout(column.values)
    source = values.type if column.encoding is ColumnEncoding.TYPED else pa.json_()
    target_category = _get_type_category(target)
    can_parse = source == pa.string() and (target_category == "other" or pa.types.is_decimal(target))
    if values.null_count < len(values) and _get_type_category(source) != target_category and not can_parse:
        example = truncate_value(format_as_text(values.drop_null().slice(0, 1))[0].as_py())
        raise InvalidValueError(
            f"{example} is {format_type(source)}, not {format_type(target)}. Return that type, or change the schema."
        )
    return cast_column(column, target)


def _get_type_category(type_: pa.DataType) -> str:
    if is_number(type_):
        return "number"
    if pa.types.is_nested(type_) or type_ == pa.json_():
        return "nested"
    return {pa.string(): "text", pa.bool_(): "boolean", pa.binary(): "binary"}.get(type_, "other")


def _build_nested_array(values: Sequence[Any], target: pa.DataType) -> pa.Array:
    expected_type = list if arrays.is_list(target) else dict
    if not set(map(type, values)) <= {expected_type, type(None)}:
        values = list(map(_to_builtin, values))
        for value in values:
            if value is not None and not isinstance(value, expected_type):
                raise InvalidValueError(
                    f"{truncate_value(value)} is not a {expected_type.__name__}, which {format_type(target)} requires."
                )
    lengths = pa.array([None if value is None else len(value) for value in values], pa.int32())
    elements = list(chain.from_iterable(filter(None, values)))
    if expected_type is list:
        items = from_python_with_type(elements, target.value_type)
        return cast_column(Column(arrays.build_lists(lengths, items)), target)
    if pa.types.is_map(target):
        keys = from_python_with_type(elements, target.key_type)
        items = from_python_with_type([item for value in values if value for item in value.values()], target.item_type)
        return pa.MapArray.from_arrays(arrays.build_lists(lengths, keys).offsets, keys, items, mask=lengths.is_null())
    if unknown_keys := set(elements) - set(target.names):
        raise InvalidValueError(
            f"the key {truncate_value(unknown_keys.pop())} is not a field of {format_type(target)}. Add it to the type."
        )
    children = [
        from_python_with_type([value.get(field.name) if value else None for value in values], field.type)
        for field in target
    ]
    return pa.StructArray.from_arrays(children, fields=list(target), mask=lengths.is_null())


def _to_builtin(value: Any) -> Any:
    """Convert a NumPy value, a subclass instance, a tuple or a buffer to the equivalent built-in type."""
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if value is None or type(value) in _ARROW_TYPES or isinstance(value, Decimal):
        return value
    if isinstance(value, dt.datetime) and not getattr(value, "nanosecond", 0):
        return dt.datetime.combine(value.date(), value.timetz())
    for base_type, convert in _BUILTIN_CONVERTERS:
        if isinstance(value, base_type):
            return convert(value)
    raise InvalidValueError(
        f"{truncate_value(value)} is a {type(value).__name__}, which no column can hold. Convert it first."
    )


def _build_number_column(values: Sequence[Any], python_types: set[type]) -> Column:
    if Decimal not in python_types:
        try:
            return Column(pa.array(values, pa.float64() if float in python_types else pa.int64()))
        except OverflowError, pa.ArrowInvalid:
            pass
    texts = pa.array([None if value is None else f"{Decimal(str(value)):f}" for value in values], pa.string())
    result = None if arrays.contains_any_byte(texts, b"NI") else infer.infer_numbers(texts)
    digits = result[0].digits if result else None
    if digits is None or digits.integer_digits + digits.scale > 38:
        raise InvalidValueError(
            "a number is not finite or has more than 38 digits, which DECIMAL cannot represent. Pass it as a string."
        )
    return Column(cast_column(Column(texts), pa.decimal128(38, digits.scale)))


def _encode_json(values: Sequence[Any]) -> pa.Array:
    try:
        data = _encode_lines(values)
    except (TypeError, AttributeError, ValueError, RecursionError) as error:
        message = f"the value cannot be written as JSON: {summarize_error(error)}"
        raise InvalidValueError(_NON_FINITE_MESSAGE if "non-finite" in message else message) from None
    if b"null" in data and not all(map(_is_finite, values)):  # The encoder writes a float's NaN as null.
        raise InvalidValueError(_NON_FINITE_MESSAGE)
    return arrays.split_lines(data)


def _is_finite(value: Any) -> bool:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping | list | tuple):
        return all(map(_is_finite, value.values() if isinstance(value, Mapping) else value))
    return not isinstance(value, float) or math.isfinite(value)
