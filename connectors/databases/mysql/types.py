"""Maps the types of MySQL and MariaDB to Arrow types, and converts their values from and to text."""

import re
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from connectors.batch.batch import Batch
from connectors.databases.dbapi import encode_tab_separated
from connectors.databases.model import ColumnInfo
from connectors.databases.types import KEY_LENGTH, to_storable_type
from connectors.errors import InvalidValueError, RunnerError
from connectors.types import arrays, json_text
from connectors.types.cast import cast_column
from connectors.types.column import Column, ColumnEncoding, SourceColumnType
from connectors.types.format import to_text
from connectors.types.text_format import TextFormat
from connectors.types.type_names import TIMESTAMPTZ

CATALOG_COLUMNS = (
    "column_name, data_type, column_type, is_nullable, character_maximum_length, "
    "numeric_precision, numeric_scale, datetime_precision, extra, collation_name, column_comment"
)
UTC_DATETIME = "DATETIME(6) COMMENT 'UTC'"
"""The type for zoned timestamps outside the range of TIMESTAMP. Its comment marks them as zoned when they are read."""
_TIMESTAMP_MICROSECONDS = range(10**6, 2**31 * 10**6)
_LONG_NUMBER = r"[0-9.]{16}|[0-9][eE][-+]?[0-9]{3}"
_VECTOR = pa.list_(pa.float32())
LOAD_EXPRESSIONS = {"hex": "UNHEX({})", "bits": "CAST({} AS UNSIGNED)", "year": "CAST({} AS UNSIGNED)"}
_INTEGER_BIT_WIDTHS = {"tinyint": 8, "smallint": 16, "mediumint": 32, "int": 32, "bigint": 64}
_ARROW_TYPES = {
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "timestamp": TIMESTAMPTZ,
    "time": pa.duration("us"),
    "year": pa.int16(),
    "bit": pa.uint64(),
    "json": pa.json_(),
    "uuid": pa.uuid(),
    "vector": _VECTOR,
}
_RESULT_TYPES = {
    5: "double",
    7: "timestamp",
    10: "date",
    11: "time",
    12: "datetime",
    13: "year",
    16: "bit",
    242: "vector",
    245: "json",
}
_FLOAT_CODE, _NULL_CODE, _BIGINT_CODE, _BIT_CODE = 4, 6, 8, 16
_INTEGER_CODES, _DECIMAL_CODES = (1, 2, 3, 8, 9), (0, 246)
_UNSIGNED_FLAG, _BINARY_CHARSET = 32, 63
_SQL_TYPE_NAMES = {
    pa.bool_(): "BOOLEAN",
    pa.int16(): "SMALLINT",
    pa.int32(): "INT",
    pa.int64(): "BIGINT",
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
    pa.date32(): "DATE",
    pa.time64("us"): "TIME(6)",
    pa.timestamp("us"): "DATETIME(6)",
    TIMESTAMPTZ: "TIMESTAMP(6) NULL",
    pa.json_(): "JSON",
}


def describe_column(row: Sequence[Any], is_json: bool) -> ColumnInfo:
    """Describe a `row` of `CATALOG_COLUMNS`. `is_json` marks a MariaDB text column that has a JSON check."""
    name, data_type, sql_type, nullable, length, precision, scale, fraction, extra, collation, comment = row
    data_type, sql_type = ("json", "JSON") if is_json else (data_type, sql_type)
    type_, template, wire_type = (
        _ARROW_TYPES.get(data_type, pa.string()),
        "{}",
        {"bit": "bits", "year": "year"}.get(data_type, ""),
    )
    if data_type in _INTEGER_BIT_WIDTHS:
        prefix = "uint" if "unsigned" in sql_type else "int"
        type_ = pa.type_for_alias(f"{prefix}{_INTEGER_BIT_WIDTHS[data_type]}")
    elif data_type == "decimal":
        type_ = (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
    elif data_type == "float":
        template = "CAST({} AS DOUBLE)"  # The server prints a FLOAT with six digits.
    elif data_type == "datetime" and comment == "UTC":
        type_, sql_type = TIMESTAMPTZ, f"{sql_type} COMMENT 'UTC'"
    elif data_type == "vector":
        wire_type = "hex"
    elif re.search("binary|blob|geom|point|line|polygon", data_type):
        type_, wire_type = pa.binary(), "hex"
    if collation and data_type != "json":
        sql_type += f" COLLATE {collation}"
    return ColumnInfo(
        name,
        type_,
        SourceColumnType("mysql", sql_type, nullable == "YES", is_identity="auto_increment" in extra),
        max_length=length if type_ in (pa.string(), pa.binary()) else None,
        fraction_digits=fraction if data_type in ("datetime", "timestamp", "time") else None,
        is_generated=bool(re.search("(VIRTUAL|STORED|PERSISTENT)", extra)),
        select_template=template,
        wire_type=wire_type,
        value_pattern=_create_value_pattern(data_type, sql_type, scale),
        is_padded=data_type == "binary",
        drops_repeated_keys=data_type == "json" and not is_json,  # MariaDB stores the text.
    )


def _create_value_pattern(data_type: str, sql_type: str, scale: int | None) -> str | None:
    """The server stores "2" as an enum's second label and 31 as the year 2031, and strips trailing spaces in CHAR."""
    if data_type in ("float", "double") and scale is not None:  # DOUBLE(10,2) rounds to two decimals.
        return rf"-?[0-9]+(?:\.[0-9]{{0,{scale}}}0*)?|.*e\+.*"
    if data_type not in ("enum", "set"):
        return {"year": "0|[0-9]{4}", "char": "(?s:.*[^ ])?"}.get(data_type)
    labels = [
        re.sub(r"(\W)", lambda match: f"\\x{{{ord(match[1]):x}}}", label.replace("''", "'"))
        for label in re.findall(r"'((?:[^']|'')*)'", sql_type)
    ]
    if data_type == "enum":
        return "|".join(labels)
    subsets = "|".join(
        label + "".join(f"(?:,{next_label})?" for next_label in labels[index + 1 :])
        for index, label in enumerate(labels)
    )
    return f"|{subsets}"


def describe_result_column(field: Sequence[Any]) -> ColumnInfo:
    """Describe a column of a query from its `field` in the cursor's description."""
    name, type_code, flags, charset = field[0], field[1], field[7], field[8]
    if type_code == _FLOAT_CODE:
        raise RunnerError(f'the server rounds the FLOAT column "{name}" to six digits. Select CAST({name} AS DOUBLE).')
    if type_code in _INTEGER_CODES:
        type_ = pa.uint64() if type_code == _BIGINT_CODE and flags & _UNSIGNED_FLAG else pa.int64()
    elif type_code in _RESULT_TYPES:
        type_ = _ARROW_TYPES[_RESULT_TYPES[type_code]]
    elif type_code in _DECIMAL_CODES:
        type_ = None
    else:
        type_ = pa.binary() if charset == _BINARY_CHARSET and type_code != _NULL_CODE else pa.string()
    return ColumnInfo(name, type_, SourceColumnType("", ""), wire_type="bits" if type_code == _BIT_CODE else "")


def decode_values(values: Sequence[Any], info: ColumnInfo) -> Column:
    if info.wire_type == "bits":
        return Column(pa.array([None if value is None else int.from_bytes(value) for value in values], info.type))
    if info.type == _VECTOR:
        return Column(pa.array([value and array("f", value).tolist() for value in values], _VECTOR))
    raw_values = pa.array(values, pa.binary())
    if info.type == pa.binary():
        return Column(raw_values)
    strings = raw_values.cast(pa.string())
    if info.type is None:
        return Column(strings, ColumnEncoding.TEXT, TextFormat(requires_decimal=True))
    try:
        if info.type == TIMESTAMPTZ:
            return Column(cast_column(Column(strings), pa.timestamp("us")).view(TIMESTAMPTZ))
        return Column(_parse_values(strings, info.type))
    except InvalidValueError:
        if pa.types.is_temporal(info.type) and "-00" in (text := strings[0].as_py() or ""):
            raise InvalidValueError(
                f'"{text}" is a zero date, which no Arrow type can represent. Read it in a query, with NULLIF.'
            ) from None
        raise


def _parse_values(strings: pa.Array, type_: pa.DataType) -> pa.Array:
    if pa.types.is_timestamp(type_) or pa.types.is_decimal(type_):  # The server's format needs no validation.
        try:
            return strings.cast(type_)
        except pa.ArrowInvalid:
            pass
    return cast_column(Column(strings), type_)


def format_sql_type(type_: pa.DataType, *, is_key: bool, is_mariadb: bool) -> str:
    if type_ == pa.uint64():
        return "BIGINT UNSIGNED"
    if pa.types.is_integer(type_) and is_key:  # Both ends of a foreign key must have one type.
        return "BIGINT"
    type_ = pa.json_() if pa.types.is_nested(type_) else to_storable_type(type_)
    if pa.types.is_decimal(type_):
        return f"DECIMAL({type_.precision},{type_.scale})"
    if pa.types.is_duration(type_):
        return "TIME(6)"
    if type_ == pa.binary():
        return f"VARBINARY({KEY_LENGTH})" if is_key else "LONGBLOB"
    # Under the default collation "a", "A" and "a " would be one key.
    collation = "utf8mb4_nopad_bin" if is_mariadb else "utf8mb4_0900_bin"
    if type_ == pa.uuid():
        return f"CHAR(36) COLLATE {collation}"
    text_type = f"VARCHAR({KEY_LENGTH})" if is_key else "LONGTEXT"
    return _SQL_TYPE_NAMES.get(type_) or f"{text_type} COLLATE {collation}"


def encode_rows(batch: Batch, columns: Mapping[str, ColumnInfo]) -> pa.Array:
    """Return one line per row, in LOAD DATA's default format."""
    return encode_tab_separated(
        list(batch.map_columns(lambda name, column: _encode_values(column, columns[name])).values())
    )


def _encode_values(column: Column, info: ColumnInfo) -> pa.Array:
    values = column.values
    if info.wire_type == "hex":
        return arrays.map_values(pack_vectors(values) if values.type == _VECTOR else values, bytes.hex, pa.string())
    if pa.types.is_floating(values.type) and not arrays.are_all_true(pc.is_finite(values)):
        raise InvalidValueError(
            "MySQL cannot hold NaN or infinity. Filter such rows out, or write to another database."
        )
    return to_text(Column(values.view(pa.timestamp("us")) if values.type == TIMESTAMPTZ else values))


def pack_vectors(vectors: pa.Array) -> pa.Array:
    """Convert each list of 32-bit floats to the bytes of a VECTOR value."""
    if vectors.flatten().null_count:
        raise InvalidValueError("a VECTOR cannot hold a null item. Remove the item, or make the column JSON.")
    return arrays.map_values(vectors, lambda items: array("f", items).tobytes(), pa.binary())


def is_in_timestamp_range(timestamps: pa.Array) -> bool:
    bounds = pc.min_max(timestamps.view(pa.int64())).as_py().values()
    return all(bound is None or bound in _TIMESTAMP_MICROSECONDS for bound in bounds)


def find_long_numbers(documents: pa.Array) -> list[str]:
    """Return the numbers in the JSON `documents` that may not fit a double."""
    candidates = documents.filter(pc.match_substring_regex(documents, _LONG_NUMBER)).to_pylist()
    without_strings = re.sub(json_text.STRING_PATTERN, b"", " ".join(candidates).encode()).decode()
    return [
        number for number in set(re.findall(r"-?[0-9][-+.eE0-9]*", without_strings)) if re.search(_LONG_NUMBER, number)
    ]
