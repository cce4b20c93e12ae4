"""Converts between Arrow types and DuckDB's type names, which workflows and messages use."""

from functools import cache
from typing import Any

import pyarrow as pa

from connectors.errors import RunnerError, suggest_name
from connectors.types.arrays import is_list

TIMESTAMPTZ = pa.timestamp("us", "UTC")
_SCALAR_TYPES = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "UTINYINT": pa.uint8(),
    "USMALLINT": pa.uint16(),
    "UINTEGER": pa.uint32(),
    "UBIGINT": pa.uint64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "VARCHAR": pa.string(),
    "BLOB": pa.binary(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMP_S": pa.timestamp("s"),
    "TIMESTAMP_MS": pa.timestamp("ms"),
    "TIMESTAMP_NS": pa.timestamp("ns"),
    "TIMESTAMPTZ": TIMESTAMPTZ,
    "TIMESTAMP WITH TIME ZONE": TIMESTAMPTZ,
    "INTERVAL": pa.month_day_nano_interval(),
    "UUID": pa.uuid(),
    "JSON": pa.json_(),
    "HUGEINT": pa.decimal128(38, 0),
}


@cache
def parse_type(name: str) -> pa.DataType:
    if (scalar_type := _SCALAR_TYPES.get(name.strip().upper())) is not None:
        return scalar_type
    import duckdb

    try:
        with duckdb.connect(config={"threads": 1, "autoload_known_extensions": False}) as connection:
            return from_duckdb(connection.sqltype(name))
    except duckdb.Error, KeyError:
        raise RunnerError(f'"{name}" is not a supported DuckDB type.{suggest_name(name, _SCALAR_TYPES)}') from None


def from_duckdb(type_: Any) -> pa.DataType:
    """Convert a DuckDB type to Arrow. Raise `KeyError` if it has no exact equivalent."""
    if type_.id not in ("decimal", "list", "array", "struct", "map"):
        return _SCALAR_TYPES[str(type_)]
    children = dict(type_.children)
    if type_.id == "decimal":
        return pa.decimal128(children["precision"], children["scale"])
    if type_.id == "struct":
        return pa.struct({name: from_duckdb(child) for name, child in children.items()})
    if type_.id == "map":
        return pa.map_(from_duckdb(children["key"]), from_duckdb(children["value"]))
    return pa.list_(from_duckdb(children["child"]), children.get("size", -1))


def format_type(type_: pa.DataType) -> str:
    if pa.types.is_dictionary(type_):
        return format_type(type_.value_type)
    if pa.types.is_decimal(type_):
        return f"DECIMAL({type_.precision},{type_.scale})"
    if pa.types.is_struct(type_):
        fields = ('"' + field.name.replace('"', '""') + '" ' + format_type(field.type) for field in type_)
        return f"STRUCT({', '.join(fields)})"
    if pa.types.is_map(type_):
        return f"MAP({format_type(type_.key_type)}, {format_type(type_.item_type)})"
    if is_list(type_):
        return f"{format_type(type_.value_type)}[{getattr(type_, 'list_size', '')}]"
    if pa.types.is_timestamp(type_) and type_.tz:
        return "TIMESTAMPTZ"
    return next((name for name, scalar_type in _SCALAR_TYPES.items() if scalar_type == type_), str(type_))
