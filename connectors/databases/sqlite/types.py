"""Converts values from and to SQLite, and validates each one, since SQLite does not enforce column types."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from connectors.databases.model import ColumnInfo
from connectors.databases.types import to_storable_type
from connectors.errors import InvalidValueError, truncate_value
from connectors.types import arrays, infer, json_text
from connectors.types.cast import cast_column
from connectors.types.column import NOT_NULL, Column, ColumnEncoding, SourceColumnType
from connectors.types.format import format_as_text, to_text
from connectors.types.python import from_python, from_python_with_type, to_python, try_build_strings
from connectors.types.text_format import DATE_PATTERN, LENIENT_NUMBER_PATTERN, NUMBER_PATTERN
from connectors.types.type_names import TIMESTAMPTZ

_TIME_PATTERN = "(?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9]|$|[^:0-9])"
_NON_NUMERIC_TYPES = "(?i)DATE|TIME|STRING|UUID|ENUM"
"""Declared types that have NUMERIC affinity although their text values are not numbers."""
_AFFINITY_PYTHON_TYPES = {"integer": int, "text": str, "real": float}
_AFFINITY_TYPES = {"integer": pa.int64(), "text": pa.string(), "real": pa.float64()}
# A name with TEXT in it stops SQLite from turning the value into a number.
_SQL_TYPE_NAMES = {
    pa.bool_(): "BOOLEAN",
    pa.binary(): "BLOB",
    pa.date32(): "DATE",
    pa.time64("us"): "TIME",
    pa.timestamp("us"): "DATETIME",
    TIMESTAMPTZ: "TIMESTAMPTZ",
    pa.uuid(): "UUID_TEXT",
    pa.json_(): "JSON_TEXT",
}
_PREFERRED_TYPES = {name: type_ for type_, name in _SQL_TYPE_NAMES.items()} | {
    "BOOL": pa.bool_(),
    "TIMESTAMP": pa.timestamp("us"),
    "JSON": pa.json_(),
}


def _get_affinity(sql_type: str) -> str:
    rules = (("integer", "INT"), ("text", "CHAR|CLOB|TEXT"), ("blob", "BLOB|^$|^ANY$"), ("real", "REAL|FLOA|DOUB"))
    return next((name for name, pattern in rules if re.search(pattern, sql_type)), "numeric")


def describe_column(
    name: str, sql_type: str, *, is_nullable: bool, is_identity: bool, is_generated: bool
) -> ColumnInfo:
    normalized_type = sql_type.upper()
    affinity, preferred_type = _get_affinity(normalized_type), _PREFERRED_TYPES.get(normalized_type)
    if decimal := re.fullmatch(r"(?:NUMERIC|DECIMAL)(?:_TEXT)?\s*\((\d+)\s*(?:,\s*(\d+))?\)", normalized_type):
        precision, scale = int(decimal[1]), int(decimal[2] or 0)
        preferred_type = pa.decimal128(precision, scale) if scale <= precision and 0 < precision <= 38 else None
    type_ = (
        preferred_type
        if normalized_type.endswith("_TEXT") or "_TEXT(" in normalized_type
        else _AFFINITY_TYPES.get(affinity)
    )
    source_type = SourceColumnType(
        "sqlite",
        sql_type,
        is_nullable,
        preferred_type=preferred_type if affinity == "numeric" else None,
        is_identity=is_identity,
        is_inferred=type_ is None,
    )
    return ColumnInfo(name, type_, source_type, is_generated=is_generated, wire_type=affinity)


def is_wide_decimal(type_: pa.DataType) -> bool:
    """Return whether `type_` is a decimal with more digits than a double preserves."""
    return bool(pa.types.is_decimal(type_) and type_.precision > infer.SAFE_DIGITS)


def format_sql_type(type_: pa.DataType) -> str:
    if pa.types.is_integer(type_) and type_ != pa.uint64():
        return "INTEGER"
    type_ = pa.json_() if pa.types.is_nested(type_) else to_storable_type(type_)
    if pa.types.is_decimal(type_):
        return f"{'DECIMAL_TEXT' if is_wide_decimal(type_) else 'NUMERIC'}({type_.precision},{type_.scale})"
    return "REAL" if pa.types.is_floating(type_) else _SQL_TYPE_NAMES.get(type_, "TEXT")


def decode_values(values: Sequence[Any], info: ColumnInfo) -> Column:
    if info.type == pa.string() and (strings := try_build_strings(values)) is not None:
        return Column(strings)
    python_types = set(map(type, values)) - {type(None)}
    is_declared_blob = info.wire_type == "blob" and "BLOB" in info.source_type.sql_type.upper()
    if (info.wire_type == "blob" and python_types == {bytes}) or (is_declared_blob and not python_types):
        return Column(pa.array(values, pa.binary()))
    violates_affinity = info.type is not None and not python_types <= {_AFFINITY_PYTHON_TYPES[info.wire_type]}
    if bytes in python_types or is_declared_blob or violates_affinity:
        raise InvalidValueError(
            f"{truncate_value(values[0])} is not of the kind of its column, "
            f"declared {info.source_type.sql_type or 'without a type'}. Read it in a query, with CAST."
        )
    if info.type is not None:
        return Column(cast_column(Column(pa.array(values, _AFFINITY_TYPES[info.wire_type])), info.type))
    if info.wire_type == "blob":
        return Column(from_python_with_type(values, pa.json_()).storage, ColumnEncoding.JSON)
    groups = [values]
    if len(python_types) > 1:
        groups = [[value if type(value) is type_ else None for value in values] for type_ in python_types]
    return Column(pc.coalesce(*(format_as_text(from_python(group).values) for group in groups)), ColumnEncoding.TEXT)


def _normalize_text_format(column: Column, source_type: SourceColumnType) -> Column:
    """Convert a file's dates and numbers to the format of SQLite's functions. SQLite would store any other text."""
    text_format, preferred_type = column.text_format, source_type.preferred_type
    if column.encoding is ColumnEncoding.TYPED and column.values.type != pa.string():
        return column
    if preferred_type in (pa.date32(), pa.timestamp("us"), TIMESTAMPTZ):
        texts = text_format.normalize_dates(to_text(column))
        number_alternative = (
            "" if text_format.date_format else f"|{NUMBER_PATTERN}"
        )  # SQLite also takes a number of seconds or days.
        is_invalid = pc.invert(
            arrays.match_pattern(texts, f"{DATE_PATTERN}(?:[T ]{_TIME_PATTERN}.*)?{number_alternative}")
        )
        cast_column(column.with_values(column.values.filter(is_invalid)), preferred_type)
        cast_column(
            Column(arrays.slice_bytes(texts.filter(arrays.match_pattern(texts, f"{DATE_PATTERN}.*")), 0, 10)),
            pa.date32(),
        )
    elif (text_format.thousands or text_format.decimal != ".") and re.search("(?i)NUM|DEC|MONEY", source_type.sql_type):
        texts = text_format.normalize_numbers(column.values)
        cast_column(
            column.with_values(column.values.filter(pc.invert(arrays.match_pattern(texts, LENIENT_NUMBER_PATTERN)))),
            pa.float64(),
        )
    else:
        return column
    return Column(texts, ColumnEncoding.TEXT)


def _validate_text_is_not_numeric(input_column: Column, normalized: Column, source_type: SourceColumnType) -> None:
    """A value that is text in `input_column` must not look like a number in `normalized`, which is what is stored."""
    if input_column.encoding is ColumnEncoding.JSON:
        texts = to_text(normalized).filter(json_text.select_kind("string", input_column.values).is_valid())
    elif input_column.encoding is ColumnEncoding.TEXT and input_column.source_type not in (None, NOT_NULL):
        return  # These are a database's numbers.
    elif arrays.normalize_layout(input_column.values).type == pa.string():
        texts = to_text(normalized)
    else:
        return
    for text in texts.filter(arrays.match_pattern(texts, rf"\s*{LENIENT_NUMBER_PATTERN}\s*"))[:1].to_pylist():
        raise InvalidValueError(
            f"SQLite would store the text {truncate_value(text)} as a number in a column of {source_type.sql_type}. "
            'Declare it TEXT, or set "date_format" (for a date) or a numeric type under "columns" (for a number) '
            "on the source."
        )


def can_store_as_numbers(decimals: pa.Array) -> bool:
    """Return whether `decimals` have so small a scale and so few digits that future values will also fit a double."""
    return bool(decimals.type.scale <= 4) and arrays.get_max_length(format_as_text(decimals)) <= infer.SAFE_DIGITS


def encode_values(column: Column, info: ColumnInfo) -> list[Any]:
    """Return the values as SQLite will store them. Raises `InvalidValueError` if it would change one."""
    input_column = column
    if info.wire_type == "numeric" and column.source_type in (None, NOT_NULL):
        column = _normalize_text_format(column, info.source_type)
    if info.wire_type == "numeric" and re.search(_NON_NUMERIC_TYPES, info.source_type.sql_type):
        _validate_text_is_not_numeric(input_column, column, info.source_type)
    if info.wire_type == "numeric":
        column.text_format.validate_decimal_points(column.values)
    if column.encoding is ColumnEncoding.TYPED:
        column = Column(values := arrays.normalize_layout(column.values))
        if pa.types.is_floating(values.type) and pc.any(pc.is_nan(values)).as_py():
            raise InvalidValueError(
                "SQLite would turn NaN into NULL. Filter such rows out, or write to another database."
            )
        if values.type in (pa.int64(), pa.float64(), pa.float32(), pa.bool_(), pa.binary()):
            return to_python(column)
    if info.source_type.preferred_type == pa.bool_():
        with suppress(InvalidValueError):
            return to_python(Column(cast_column(column, pa.bool_())))
    if info.wire_type == "blob" and column.encoding is ColumnEncoding.JSON:
        pairs = zip(to_python(column), to_text(column).to_pylist(), strict=True)
        return [
            value if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63) else text
            for value, text in pairs
        ]
    texts = to_text(column)
    is_integer = column.encoding is ColumnEncoding.TYPED and pa.types.is_integer(column.values.type)
    if info.wire_type != "numeric" and not is_integer:
        return to_python(Column(texts))
    return _encode_numeric_texts(column, texts, info)


def _encode_numeric_texts(column: Column, texts: pa.Array, info: ColumnInfo) -> list[Any]:
    """Convert those of `texts` that SQLite would convert to numbers, or raise if that would change one."""
    is_numeric = arrays.match_pattern(texts, rf"\s*{LENIENT_NUMBER_PATTERN}\s*")
    if not is_numeric.true_count:
        return to_python(Column(texts))
    numeric_texts, inferred = texts.filter(is_numeric), None
    if arrays.are_all_true(arrays.match_pattern(numeric_texts, NUMBER_PATTERN)):
        inferred = infer.infer_numbers(numeric_texts)
    is_decimal = inferred is not None and pa.types.is_decimal(inferred[1].type)
    if is_decimal and len(texts) > 1:  # Each value may still fit an integer or a double.
        return [encode_values(column.with_values(column.values[row : row + 1]), info)[0] for row in range(len(texts))]
    if inferred is None or (is_decimal and not _is_bigint(inferred[1])):
        raise InvalidValueError(
            f"SQLite would change {truncate_value(texts[0].as_py())} in a column of {info.source_type.sql_type}. "
            "Declare it TEXT."
        )
    numbers: list[Any] = arrays.expand_by_mask(
        inferred[1].cast(pa.int64()) if is_decimal else inferred[1], is_numeric
    ).to_pylist()
    if is_numeric.true_count + texts.null_count == len(texts):
        return numbers
    return [text if number is None else number for number, text in zip(numbers, texts.to_pylist(), strict=True)]


def _is_bigint(numbers: pa.Array) -> bool:
    number = numbers[0].as_py()
    return bool(number == int(number) and abs(number) < 2**63)
