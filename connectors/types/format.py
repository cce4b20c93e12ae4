"""Formats values as text and as JSON."""

from base64 import b64encode
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import InvalidValueError
from connectors.types import arrays, json_text
from connectors.types.arrays import join_strings
from connectors.types.column import Column, ColumnEncoding
from connectors.types.inferred_type import InferredType
from connectors.types.type_names import format_type


def to_text(column: Column) -> pa.Array:
    """Format `column` as text, with strings unquoted and nested values as JSON."""
    if column.encoding is ColumnEncoding.TEXT:
        return column.values
    if column.encoding is ColumnEncoding.TYPED:
        return format_as_json(column.values, column.json_type) if column.json_type else format_as_text(column.values)
    texts = json_text.mask_json_nulls(column.values)
    strings = json_text.select_kind("string", texts)
    unquoted = json_text.unquote_strings(strings)
    return unquoted if strings.null_count == texts.null_count else pc.coalesce(unquoted, texts)


def to_json(column: Column) -> pa.Array:
    """Format `column` as JSON text. A result is null only for an absent key."""
    if column.encoding is ColumnEncoding.JSON:
        return column.values
    return format_as_json(column.values, column.json_type).fill_null("null")


def format_as_json(values: pa.Array, json_type: InferredType | None = None) -> pa.Array:
    """Format typed `values` as JSON text, keeping nulls as nulls.

    If they were cast from JSON, `json_type` restores absent keys and integers without a fraction.
    """
    children = json_type.children if json_type else {}
    values = arrays.normalize_layout(values)
    type_ = values.type
    if type_ == pa.json_():
        return json_text.strip_line_breaks(values.storage)
    if pa.types.is_struct(type_):
        fields = {
            field.name: _format_field(field.name, child, children.get(field.name), values.null_count)
            for field, child in zip(type_, values.flatten(), strict=True)
        }
        return arrays.mask_values(values.is_null(), json_text.build_objects(fields, len(values)))
    if pa.types.is_map(type_):
        entry_lists = arrays.as_entry_lists(values)
        keys, items = arrays.get_list_items(entry_lists).flatten()
        key_texts, item_texts = json_text.quote_strings(format_map_keys(keys)), format_as_json(items).fill_null("null")
        return _join_items("{", entry_lists, join_strings(key_texts, ":", item_texts), "}")
    if arrays.is_list(type_):
        item_texts = _format_nested(arrays.get_list_items(values), children.get(""))
        return _join_items("[", values, item_texts.fill_null("null"), "]")
    if type_ == pa.string():
        return json_text.quote_strings(values)
    if pa.types.is_floating(type_) and not arrays.are_all_true(pc.is_finite(values)):
        raise InvalidValueError("JSON cannot represent NaN or infinity. Write Parquet or CSV, or exclude such rows.")
    text = format_as_text(values, "T")
    if json_type and json_type.has_padded_integers and not json_type.digits.has_zero_fraction:
        return pc.replace_substring_regex(text, r"\.0+$", "")
    return text if is_number(type_) or pa.types.is_boolean(type_) else join_strings('"', text, '"')


def format_map_keys(keys: pa.Array) -> pa.Array:
    """Format the `keys` of maps as the keys of JSON objects, without quotes."""
    if keys.type == pa.json_():
        return to_text(Column(keys.storage, ColumnEncoding.JSON)).fill_null("null")
    return format_as_text(keys)


def _format_nested(values: pa.Array, json_type: InferredType | None) -> pa.Array:
    """Format the items of lists, or one field of structs, as JSON text."""
    texts = format_as_json(values, json_type)
    is_ambiguous = json_type and json_type.has_padded_integers and json_type.is_ambiguous and is_number(values.type)
    if is_ambiguous and arrays.match_pattern(texts, r"-?[0-9]+\.0+").true_count:
        raise InvalidValueError(
            "its nested numbers include integers with and without a fraction, such as 2 and 2.0, which a numeric type "
            'cannot distinguish. Pin the column as JSON under "columns" on the source to preserve both formats, '
            "or pin its type to get 2.0 for both."
        )
    return texts


def _format_field(name: str, values: pa.Array, json_type: InferredType | None, null_parent_count: int) -> pa.Array:
    """Format one field of structs as JSON text, with null for an absent key."""
    texts = _format_nested(values, json_type)
    if not (json_type and json_type.has_absent):
        return texts.fill_null("null")
    if json_type.has_null and values.null_count > null_parent_count:
        raise InvalidValueError(
            f'the key "{name}" is null in some input objects and absent in others, which a STRUCT cannot distinguish. '
            'Pin the column as JSON under "columns" on the source, or as a STRUCT to get null for both.'
        )
    return texts


def format_as_text(values: pa.Array, time_separator: str = " ") -> pa.Array:
    """Format typed `values` as text that parses back to equal values."""
    values = arrays.normalize_layout(values)
    type_ = values.type
    if pa.types.is_nested(type_) or type_ == pa.json_():
        return values.storage if type_ == pa.json_() else format_as_json(values)
    if pa.types.is_floating(type_):
        return _format_floats(values)
    if pa.types.is_decimal(type_):
        text = values.cast(pa.string())
        if arrays.contains_any_byte(text, b"E"):
            text = arrays.transform_selected(text, pc.match_substring(text, "E"), lambda number: f"{Decimal(number):f}")
        return text
    if pa.types.is_timestamp(type_):
        text = _format_with_trimmed_fraction(values.view(pa.timestamp(type_.unit)))
        text = text if time_separator == " " else pc.replace_substring(text, " ", time_separator)
        return join_strings(text, "+00:00") if type_.tz else text
    if pa.types.is_time(type_):
        return _format_with_trimmed_fraction(values)
    if pa.types.is_duration(type_):
        scale = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}[type_.unit]
        return arrays.map_values(values.view(pa.int64()), lambda ticks: _format_duration(ticks * scale), pa.string())
    if pa.types.is_date(type_):
        return _format_temporal(values)
    if pa.types.is_interval(type_):
        return arrays.map_values(values, _format_interval, pa.string())
    if type_ == pa.binary():
        return arrays.map_values(values, b64encode, pa.string())
    if type_ == pa.uuid():
        return _format_uuids(values)
    return values.cast(pa.string())


def is_number(type_: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_))


def _join_items(opening: str, lists: pa.Array, items: pa.Array, closing: str) -> pa.Array:
    return join_strings(opening, pc.binary_join(arrays.build_lists(pc.list_value_length(lists), items), ","), closing)


def _format_floats(values: pa.Array) -> pa.Array:
    text = values.cast(pa.string())
    is_integral = pc.equal(pc.floor(values), values)
    if is_integral.true_count:
        text = pc.if_else(pc.and_(is_integral, arrays.match_pattern(text, "-?[0-9]+")), join_strings(text, ".0"), text)
    if arrays.contains_any_byte(text, b"+n"):
        non_finite_names = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
        needs_reformatting = pc.match_substring_regex(text, "[+n]")
        text = arrays.transform_selected(
            text, needs_reformatting, lambda number: non_finite_names.get(number) or repr(float(number))
        )
    return text


def _format_temporal(values: pa.Array) -> pa.Array:
    """Format dates, times or timestamps, or raise `InvalidValueError` if one is out of range.

    Arrow writes `<value out of range: ...>` for a year beyond 32767 and for the time 24:00:00.
    """
    text = values.cast(pa.string())
    if arrays.contains_any_byte(text, b"<") and pc.starts_with(text, "<").true_count:
        supported_range = (
            "00:00:00 to 23:59:59.999999999" if pa.types.is_time(values.type) else "the years -32767 to 32767"
        )
        raise InvalidValueError(
            f"the {format_type(values.type)} value is outside {supported_range}, so it cannot be written as text. "
            "Cast the column to text in a query, or exclude such rows."
        )
    return text


def _format_with_trimmed_fraction(values: pa.Array) -> pa.Array:
    text = _format_temporal(values)
    return text if values.type.unit == "s" else pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")


def _format_seconds(nanoseconds: int) -> str:
    return f"{Decimal(nanoseconds).scaleb(-9):f}".rstrip("0").rstrip(".") or "0"


def _format_duration(nanoseconds: int) -> str:
    minutes, remainder = divmod(abs(nanoseconds), 60 * 10**9)
    sign = "-" if nanoseconds < 0 else ""
    padding = "0" if remainder < 10 * 10**9 else ""
    return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{padding}{_format_seconds(remainder)}"


def _format_interval(interval: Any) -> str:
    return f"P{interval.months}M{interval.days}DT{_format_seconds(interval.nanoseconds)}S"


def _format_uuids(values: pa.Array) -> pa.Array:
    data = arrays.get_data_buffer(values.storage.drop_null().cast(pa.binary()))
    lines = data.hex("\n", 16) + "\n" if data else ""
    digits = arrays.split_lines(lines.encode())
    groups = [arrays.slice_bytes(digits, *bounds) for bounds in ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32))]
    return arrays.expand_by_mask(pc.binary_join_element_wise(*groups, "-"), values.is_valid())
