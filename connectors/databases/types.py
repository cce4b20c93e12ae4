"""Converts between Arrow and SQLAlchemy types."""

from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.types import TypeEngine, UserDefinedType

KEY_LENGTH = 191
"""The length of a text key column. Four such columns fit in one index in every database."""

_STORABLE_TYPES = {
    **dict.fromkeys((pa.null(), pa.large_string()), pa.string()),
    **dict.fromkeys((pa.int8(), pa.uint8()), pa.int16()),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.large_binary(): pa.binary(),
    pa.date64(): pa.date32(),
    **dict.fromkeys((pa.time32("s"), pa.time32("ms"), pa.time64("ns")), pa.time64("us")),
}
_SQLALCHEMY_TYPES: dict[pa.DataType, TypeEngine[Any]] = {
    pa.bool_(): sa.Boolean(),
    pa.date32(): sa.Date(),
    pa.time64("us"): sa.Time(),
    pa.binary(): sa.LargeBinary(),
}
_ARROW_TYPES = {
    sa.Boolean: pa.bool_(),
    sa.Integer: pa.int64(),
    sa.String: pa.string(),
    sa.Date: pa.date32(),
    sa.Time: pa.time64("us"),
}


class RawSqlType(UserDefinedType[Any]):
    """A column type that is given as SQL text."""

    cache_ok = True

    def __init__(self, sql: str) -> None:
        self.sql = sql

    def get_col_spec(self, **options: Any) -> str:
        return self.sql


def to_storable_type(type_: pa.DataType) -> pa.DataType:
    """Return the nearest type that databases have. The cast to it rejects any value that would change."""
    if pa.types.is_dictionary(type_):
        return to_storable_type(type_.value_type)
    if pa.types.is_timestamp(type_):
        return pa.timestamp("us", type_.tz and "UTC")
    if pa.types.is_fixed_size_binary(type_):
        return pa.binary()
    return _STORABLE_TYPES.get(type_, type_)


def to_sqlalchemy_type(type_: pa.DataType) -> TypeEngine[Any] | None:
    """Return the portable type for a storable `type_`, or None if its values must be stored as text."""
    if pa.types.is_decimal(type_):
        return sa.DECIMAL(type_.precision, type_.scale)
    if pa.types.is_integer(type_):
        return sa.BigInteger()
    if pa.types.is_timestamp(type_):
        return sa.TIMESTAMP(timezone=bool(type_.tz))
    if pa.types.is_floating(type_):
        return sa.Double()
    return _SQLALCHEMY_TYPES.get(type_)


def from_sqlalchemy_type(type_: TypeEngine[Any]) -> pa.DataType | None:
    """Return the Arrow type for `type_`, or None if it must be inferred from the values."""
    if isinstance(type_, sa.Float):
        return pa.float64()
    if isinstance(type_, sa.Numeric):
        fits_decimal128 = type_.precision and type_.scale is not None and 0 <= type_.scale <= type_.precision <= 38
        return pa.decimal128(type_.precision, type_.scale) if fits_decimal128 else None
    if isinstance(type_, sa.DateTime):
        return pa.timestamp("us", "UTC" if type_.timezone else None)
    return next((arrow_type for base, arrow_type in _ARROW_TYPES.items() if isinstance(type_, base)), None)
