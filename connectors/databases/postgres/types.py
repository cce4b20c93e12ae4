"""Maps PostgreSQL's types to Arrow types, and to the expressions that select their values exactly."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from connectors.databases.model import ColumnInfo
from connectors.databases.types import to_storable_type
from connectors.types import arrays
from connectors.types.column import SourceColumnType
from connectors.types.type_names import TIMESTAMPTZ

BINARY_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "text": pa.string(),
    "varchar": pa.string(),
    "bpchar": pa.string(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": TIMESTAMPTZ,
}
"""Types whose binary format is exact in both directions."""
_TEXT_TYPES = {
    "uuid": pa.uuid(),
    "json": pa.json_(),
    "jsonb": pa.json_(),
    "money": pa.decimal128(19, 2),
    "oid": pa.int64(),
}
_SQL_TYPE_NAMES = {type_: name for name, type_ in reversed(BINARY_TYPES.items())} | {
    pa.uuid(): "uuid",
    pa.json_(): "jsonb",
}
_VARLENA_HEADER_BYTES = 4  # A type modifier counts the header of the value too.


class TypeCatalog:
    def __init__(self, execute: Callable[[str], list[Any]]) -> None:
        self._execute = execute
        self._describe_type = cache(self._query_type)

    def describe_table(self, oid: str) -> list[ColumnInfo]:
        columns = []
        for name, type_oid, modifier, dimension_count, is_not_null, is_generated, is_identity in self._execute(
            "SELECT attname, atttypid::bigint, atttypmod, attndims, attnotnull, attgenerated <> '', "
            "pg_get_serial_sequence(attrelid::regclass::text, attname) IS NOT NULL "
            f"FROM pg_attribute WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        ):
            info = self._describe_type(type_oid, modifier, dimension_count)
            columns.append(
                replace(
                    info,
                    name=name,
                    is_generated=is_generated,
                    source_type=replace(info.source_type, nullable=not is_not_null, is_identity=is_identity),
                )
            )
        return columns

    def describe_result(self, result: Any) -> list[ColumnInfo]:
        fields = range(result.nfields)
        return [
            replace(self._describe_type(result.ftype(field), result.fmod(field), 0), name=result.fname(field).decode())
            for field in fields
        ]

    def _query_type(self, oid: int, modifier: int, dimension_count: int) -> ColumnInfo:
        name, sql_type, base_oid, base_modifier, item, labels, subtype = self._execute(
            f"SELECT typname, format_type(oid, {modifier}), typbasetype::bigint, typtypmod, "
            "CASE WHEN typcategory = 'A' AND typname LIKE '\\_%' THEN typelem::bigint END, "
            "ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder), "
            "(SELECT rngsubtype::bigint FROM pg_range r "  # Before version 14, it has no column rngmultitypid.
            "WHERE t.oid IN (rngtypid, (to_jsonb(r) ->> 'rngmultitypid')::oid)) "
            f"FROM pg_type t WHERE oid = {oid}"
        )[0]
        if base_oid:
            return self._describe_type(base_oid, base_modifier, dimension_count)
        if item:
            return _describe_array(self._describe_type(item, modifier, 0), dimension_count)
        source_type = SourceColumnType("postgresql", name if labels else sql_type, enum_labels=tuple(labels))
        if name == "numeric":
            precision, scale = divmod(modifier - _VARLENA_HEADER_BYTES, 1 << 16)
            fits_decimal = modifier >= 0 and scale <= precision <= 76
            type_ = (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale) if fits_decimal else None
            return ColumnInfo(
                "",
                type_,
                replace(source_type, is_inferred=type_ is None),
                select_template="{}::text",
                wire_type=name if fits_decimal or modifier < 0 else "unsupported numeric",
            )
        if name not in BINARY_TYPES:
            template = "{}::numeric::text" if name == "money" else "{}::text"
            if name == "money" and not self._execute("SELECT 1234.56::money::text LIKE '%1,234.56%'")[0][0]:
                return ColumnInfo(
                    "", _TEXT_TYPES[name], source_type, select_template=template, wire_type="localized money"
                )
            if subtype:
                pattern = _create_range_pattern(self._describe_type(subtype, -1, 0))
            else:
                pattern = _create_value_pattern(name, sql_type)
            return ColumnInfo(
                "",
                _TEXT_TYPES.get(name, pa.string()),
                source_type,
                select_template=template,
                wire_type="text" if labels else name,
                value_pattern=pattern,
                drops_repeated_keys=name == "jsonb",
            )
        info = ColumnInfo("", BINARY_TYPES[name], source_type, wire_type=name)
        if modifier < 0:
            return info
        if info.type == pa.string():
            return replace(info, max_length=modifier - _VARLENA_HEADER_BYTES)
        return replace(info, fraction_digits=modifier)


def _create_value_pattern(name: str, sql_type: str) -> str | None:
    """Return the pattern of the values that the server stores unchanged, if it truncates or rounds this type."""
    if name not in ("interval", "timetz"):
        return {"name": "[ -~]{0,63}|.{0,15}", "char": "[ -~]?"}.get(name)
    if digits := re.search(r"\((\d)\)", sql_type):
        return rf"[^.]*(?:\.[0-9]{{0,{digits[1]}}}0*(?:[^0-9].*)?)?"
    unit_patterns = {
        "year": "P-?[0-9]+Y",
        "month": "P[^DT]*",
        "day": "P[^T]*",
        "hour": "P[^T]*(?:T[^MS]*)?",
        "minute": "P[^S]*",
    }
    if (unit := sql_type.rpartition(" ")[2]) in unit_patterns:
        return f"PT0S|{unit_patterns[unit]}"
    return r"[^.]*(?:\.[0-9]{0,6}0*(?:[^0-9].*)?)?"


def _create_range_pattern(subtype: ColumnInfo) -> str | None:
    """Return the value pattern of a temporal range. The server drops any part of a bound that `subtype` lacks."""
    digit_count = 6 if subtype.fraction_digits is None else subtype.fraction_digits
    date = "[0-9]{4,}-[0-9]{2}-[0-9]{2}"
    time = rf"[0-9]{{1,2}}:[0-9]{{2}}(?::[0-5][0-9](?:\.[0-9]{{0,{digit_count}}}0*)?)?"
    value = {
        "date": rf"{date}(?:[T ]00:00(?::00(?:\.0+)?)?)?",
        "time": time,
        "timestamp": f"{date}(?:[T ]{time})?",
        "timestamptz": f"{date}[T ]{time} ?(?:Z|UTC|[-+][0-9:]+)",
    }.get(subtype.wire_type)
    bound = rf'\s*"?(?:{value}(?: BC)?|-?infinity)?"?\s*'
    return value and rf"(?i)(?:empty|[\[(]{bound},{bound}[\])]|[{{}},\s])*"


def _describe_array(item: ColumnInfo, dimension_count: int) -> ColumnInfo:
    """The driver flattens a multidimensional array, so a column that is declared as one is read as JSON."""
    source_type = replace(item.source_type, sql_type=item.source_type.sql_type + "[]" * max(1, dimension_count))
    type_ = pa.list_(item.type or pa.string())
    if dimension_count < 2 or item.type in (pa.binary(), pa.json_()):
        return replace(
            item,
            type=type_,
            source_type=source_type,
            select_template=item.select_template.replace("::numeric", "::numeric[]").replace("::text", "::text[]"),
            wire_type="array",
        )
    for _ in range(dimension_count - 1):
        type_ = pa.list_(type_)
    return replace(
        item, type=type_, source_type=source_type, select_template="to_json({}::text[])::text", wire_type="nested array"
    )


def format_sql_type(type_: pa.DataType) -> str:
    if arrays.is_list(type_) and not pa.types.is_nested(type_.value_type) and type_.value_type != pa.json_():
        return format_sql_type(type_.value_type) + "[]"
    type_ = pa.json_() if pa.types.is_nested(type_) else to_storable_type(type_)
    if pa.types.is_decimal(type_):
        return f"numeric({type_.precision},{type_.scale})"
    if pa.types.is_duration(type_) or pa.types.is_interval(type_):
        return "interval"
    return _SQL_TYPE_NAMES.get(type_, "text")
