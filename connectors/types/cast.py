"""Exact casts: every value is preserved, or `InvalidValueError` names the first that is not."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import InvalidValueError, truncate_value
from connectors.types import arrays, json_text, non_finite
from connectors.types.column import Column, ColumnEncoding
from connectors.types.format import format_as_json, format_as_text, is_number, to_text
from connectors.types.parse import parse_strings
from connectors.types.text_format import LENIENT_NUMBER_PATTERN, TextFormat
from connectors.types.type_hints import get_parse_hint
from connectors.types.type_names import format_type

_CAST_ERRORS = (ValueError, ArithmeticError, pa.ArrowNotImplementedError, pa.ArrowTypeError)
_SAFE_FLOAT_LENGTHS = {pa.float16(): 3, pa.float32(): 6, pa.float64(): 15}
"""Every decimal number of at most this many characters round-trips through the type."""


def cast_column(column: Column, target: pa.DataType) -> pa.Array:
    """Cast `column` to `target`, or raise `InvalidValueError`. Only a cast to FLOAT or DOUBLE may round."""
    values = column.values
    if column.encoding is ColumnEncoding.TYPED and values.type == target:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), target)
    if pa.types.is_dictionary(target):
        return cast_column(column, target.value_type).dictionary_encode().cast(target)
    if column.json_type and target == pa.json_():
        return target.wrap_array(format_as_json(values, column.json_type))
    if column.encoding is ColumnEncoding.TYPED:
        values = arrays.normalize_layout(values)
        if values.type == pa.json_():
            json_column = Column(json_text.strip_line_breaks(values.storage), ColumnEncoding.JSON)
            return _apply_cast(_cast_json, json_column, target)
        return _apply_cast(_cast_typed, Column(values), target)
    return _apply_cast(_cast_json if column.encoding is ColumnEncoding.JSON else _cast_text, column, target)


def cast_losslessly(column: Column, target: pa.DataType) -> pa.Array:
    """Cast like `cast_column`, but also reject rounding and the loss of leading zeros.

    Use this when `target` comes from other values or from a destination, and not from the user's configuration.
    """
    if is_number(target) and (column.encoding is not ColumnEncoding.TYPED or column.values.type == pa.string()):
        strings = to_text(column)
        if len(zero_padded := strings.filter(pc.match_substring_regex(strings, r"^\s*0[0-9]"))):
            raise InvalidValueError(
                f"{truncate_value(zero_padded[0].as_py())} would lose its leading zeros in {format_type(target)}. "
                'Change the destination column to a text type, or pin a numeric type under "columns" on the source.'
            )
    values = cast_column(column, target)
    source = column.values.type
    is_widening = source in (target, pa.float16()) or (source, target) == (pa.float32(), pa.float64())
    if _has_floats(target) and not is_widening and values.null_count < len(values):
        _validate_floats(cast_column(column, _replace_floats_with_text(target)), values, column.text_format)
    return values


def _has_floats(type_: pa.DataType) -> bool:
    return pa.types.is_floating(type_) or any(_has_floats(type_.field(index).type) for index in range(type_.num_fields))


def _replace_floats_with_text(type_: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(type_):
        return pa.struct({field.name: _replace_floats_with_text(field.type) for field in type_})
    if pa.types.is_map(type_):
        return pa.map_(_replace_floats_with_text(type_.key_type), _replace_floats_with_text(type_.item_type))
    if arrays.is_list(type_):
        return pa.list_(_replace_floats_with_text(type_.value_type))
    return pa.string() if pa.types.is_floating(type_) else type_


def _validate_floats(texts: pa.Array, values: pa.Array, text_format: TextFormat) -> None:
    """Raise `InvalidValueError` unless each float in `values` round-trips to the number at its index in `texts`."""
    if pa.types.is_nested(values.type):
        for child_texts, child_values in zip(arrays.get_children(texts), arrays.get_children(values), strict=True):
            _validate_floats(child_texts, child_values, TextFormat())
    if not pa.types.is_floating(values.type):
        return
    texts, safe_length = text_format.normalize_numbers(texts), _SAFE_FLOAT_LENGTHS[values.type]
    if arrays.get_max_length(texts) <= safe_length and not arrays.contains_any_byte(texts, b"eE"):
        return
    stored_texts = format_as_text(values)
    differs = pc.and_(pc.not_equal(texts, stored_texts), pc.is_finite(values))
    for text, stored_text, value in zip(
        *(array.filter(differs).to_pylist() for array in (texts, stored_texts, values)), strict=True
    ):
        if not re.fullmatch(LENIENT_NUMBER_PATTERN, text):  # A boolean.
            continue
        is_long_integer = abs(value) >= 2**53 and text.lstrip("-+").isdigit()  # It must equal the float exactly.
        if (
            Decimal(text) != Decimal(value)
            and (is_long_integer or Decimal(text) != Decimal(stored_text))
            and (values.type == pa.float64() or Decimal(text) != Decimal(repr(value)))
        ):
            raise InvalidValueError(
                f"{text} would be rounded to {stored_text} in a {format_type(values.type)}. "
                'Use a destination type that can represent it, or pin a type under "columns" on the source: '
                "a DECIMAL is exact, a DOUBLE may round."
            )


def _apply_cast(cast: Callable[[Column, pa.DataType], pa.Array], column: Column, target: pa.DataType) -> pa.Array:
    """Return `cast(column, target)`. If that fails, raise `InvalidValueError` with the first invalid value."""

    def cast_range(start: int, row_count: int) -> pa.Array:
        return cast(column.with_values(column.values.slice(start, row_count)), target)

    try:
        return cast(column, target)
    except _CAST_ERRORS:
        failure = arrays.find_first_failure(len(column), cast_range, _CAST_ERRORS)
    invalid_value = column.values.slice(failure[0] if failure else 0, 1)
    text = format_as_text(invalid_value)[0].as_py()
    is_string = invalid_value.type == pa.string() and column.encoding is not ColumnEncoding.JSON
    display_text = truncate_value(text) if is_string else truncate_value(text)[1:-1]
    raise InvalidValueError(
        f"{display_text} does not fit {format_type(target)}. {_get_cast_hint(target, text, column)}"
    )


def _get_cast_hint(target: pa.DataType, text: str, column: Column) -> str:
    is_text, text_format = column.encoding is ColumnEncoding.TEXT, column.text_format
    if is_text and is_number(target):
        normalized = text_format.normalize_numbers(pa.array([text]))[0].as_py() or ""
        if not re.fullmatch(LENIENT_NUMBER_PATTERN, normalized):
            return get_parse_hint(text.strip(), text_format)
    if is_text and text_format.date_format and (pa.types.is_timestamp(target) or pa.types.is_date(target)):
        return text_format.date_hint
    format_hint = '; for another format, set "date_format" on the source' if is_text else ""
    if pa.types.is_timestamp(target):
        preposition = "with" if target.tz else "without"
        return f"Expected an ISO 8601 timestamp {preposition} a UTC offset, no finer than 1 {target.unit}{format_hint}."
    if pa.types.is_date(target):
        return f"Expected a date such as 2031-03-01{format_hint}."
    return "Correct the value, or choose a type that can represent it."


def _cast_text(column: Column, target: pa.DataType) -> pa.Array:
    if pa.types.is_nested(target):
        return cast_column(Column(parse_strings(column.values, pa.json_(), column.text_format)), target)
    return parse_strings(column.values, target, column.text_format)


def _cast_json(column: Column, target: pa.DataType) -> pa.Array:
    texts = json_text.mask_json_nulls(column.values)
    if target == pa.json_():
        non_finite.validate_no_tokens(texts)
        return target.wrap_array(texts)
    if not pa.types.is_nested(target):
        return parse_strings(to_text(column), target, column.text_format)
    if json_text.select_kind("array" if arrays.is_list(target) else "object", texts).null_count != texts.null_count:
        raise ValueError(target)
    if arrays.is_list(target):
        lengths, items = json_text.extract_items(texts)
        return _build_list_array(lengths, Column(items, ColumnEncoding.JSON), target)
    if pa.types.is_map(target):
        return _build_map_array(texts, target)
    fields = {name: Column(values, ColumnEncoding.JSON) for name, values in json_text.extract_all_fields(texts).items()}
    return _build_struct_array(fields, texts.is_null(), target)


def _cast_typed(column: Column, target: pa.DataType) -> pa.Array:
    values, source = column.values, column.values.type
    if source == target:
        return values
    if source == pa.string():
        return _cast_text(column, target)
    if target == pa.json_():
        return target.wrap_array(format_as_json(values))
    if arrays.is_list(source) and arrays.is_list(target):
        return _build_list_array(pc.list_value_length(values), Column(values.flatten()), target)
    if pa.types.is_struct(source) and pa.types.is_struct(target):
        fields = {field.name: Column(child) for field, child in zip(source, values.flatten(), strict=True)}
        return _build_struct_array(fields, values.is_null(), target)
    if pa.types.is_nested(target):
        return _cast_json(Column(format_as_json(values), ColumnEncoding.JSON), target)
    if source == pa.binary() and pa.types.is_string(target):
        raise ValueError(target)
    if pa.types.is_boolean(source) and is_number(target):
        return values.cast(pa.int8()).cast(target)
    if pa.types.is_integer(source) and pa.types.is_integer(target):
        return values.cast(target)
    if (source, target) == (pa.float32(), pa.float64()):
        return values.cast(target)
    if pa.types.is_timestamp(source) and pa.types.is_timestamp(target) and bool(source.tz) == bool(target.tz):
        return values.cast(target)
    return parse_strings(format_as_text(values), target, column.text_format)


def _build_list_array(lengths: pa.Array, items: Column, target: pa.DataType) -> pa.Array:
    return arrays.build_lists(lengths, cast_column(items, target.value_type)).cast(target)


def _build_struct_array(fields: Mapping[str, Column], null_mask: pa.Array, target: pa.DataType) -> pa.Array:
    for name in fields:
        if target.get_field_index(name) < 0:
            raise InvalidValueError(
                f"the key {truncate_value(name)} is not a field of {format_type(target)}. "
                "Add it to the type, or use JSON."
            )
    absent = Column(pa.nulls(len(null_mask)))
    children = [cast_column(fields.get(field.name, absent), field.type) for field in target]
    return pa.StructArray.from_arrays(children, fields=list(target), mask=null_mask)


def _build_map_array(objects: pa.Array, target: pa.DataType) -> pa.Array:
    lengths, key_texts, item_texts = json_text.extract_entries(objects)
    keys = cast_column(Column(key_texts), target.key_type)
    items = cast_column(Column(item_texts, ColumnEncoding.JSON), target.item_type)
    offsets = arrays.build_lists(lengths, keys).offsets
    return pa.MapArray.from_arrays(offsets, keys, items, type=target, mask=lengths.is_null())
