"""Handles the Parquet types that pyarrow reads as raw bytes or with a loss of range."""

import re
import struct
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.errors import InvalidValueError, RunnerError
from connectors.types import arrays
from connectors.types.column import Column

_INTERVAL = struct.Struct("<III")


def _decode_intervals(values: pa.Array) -> pa.Array:
    def decode_interval(data: bytes) -> tuple[int, int, int]:
        months, days, milliseconds = _INTERVAL.unpack(data)
        if max(months, days) >= 2**31:
            raise InvalidValueError(
                f"an INTERVAL of {months} months and {days} days is out of range. Store it as text."
            )
        return months, days, milliseconds * 10**6

    return arrays.map_values(values, decode_interval, pa.month_day_nano_interval())


def _decode_enum_labels(values: pa.Array) -> pa.Array:
    return values.cast(pa.string())


_DECODERS: dict[str, Callable[[pa.Array], pa.Array]] = {"Interval": _decode_intervals, "Enum": _decode_enum_labels}
_UNSUPPORTED_TYPES = ("BSON", "Geometry", "Geography", "Variant", "Undefined")


def find_decoders(parquet: Any, names: list[str], file_name: str) -> dict[str, Callable[[pa.Array], pa.Array]]:
    """Return a decoder for each of the columns `names` that needs one. Raise if one has an unsupported type."""
    decoders = {}
    schema_text = str(parquet.schema)
    if not any(f"({logical_type}" in schema_text for logical_type in (*_DECODERS, *_UNSUPPORTED_TYPES)):
        return {}
    for name, logical_type, is_nested in _find_annotated_fields(schema_text, parquet.schema_arrow.names):
        if name not in names:
            continue
        if logical_type in _UNSUPPORTED_TYPES or (is_nested and logical_type == "Interval"):
            nesting = " in a nested value" if is_nested else ""
            raise RunnerError(
                f'column "{name}" has the Parquet type {logical_type.upper()}{nesting}, which is not supported. '
                "Exclude it by listing the other fields in a select action, or store it as text.",
                location=file_name,
            )
        if not is_nested:
            decoders[name] = _DECODERS[logical_type]
    return decoders


def decode_columns(batch: Batch, decoders: dict[str, Callable[[pa.Array], pa.Array]]) -> Batch:
    def decode_column(name: str, column: Column) -> Column:
        return column.with_values(decoders[name](column.values)) if name in decoders else column

    if not decoders:
        return batch
    return batch.apply_with_error_location(lambda rows: replace(rows, columns=rows.map_columns(decode_column)))


def detect_int96_unit(parquet: Any) -> str:
    """Return "ns" if the file has INT96 timestamps and all of them fit in 64-bit nanoseconds, and otherwise "us".

    INT96 has nanosecond precision, but a year such as 9999 would silently overflow in that unit.
    """
    int96_paths = [column.path for column in parquet.schema if column.physical_type == "INT96"]
    if not int96_paths:
        return "us"
    for record_batch in parquet.iter_batches(columns=int96_paths, use_threads=False):
        try:
            for values in record_batch.columns:
                _validate_nanosecond_range(values)
        except pa.ArrowInvalid:
            return "us"
    return "ns"


def _validate_nanosecond_range(values: pa.Array) -> None:
    if pa.types.is_timestamp(values.type):
        values.cast(pa.timestamp("ns"))
    elif pa.types.is_struct(values.type):
        for child in values.flatten():
            _validate_nanosecond_range(child)
    elif pa.types.is_nested(values.type):
        _validate_nanosecond_range(values.values)


def _find_annotated_fields(schema_text: str, names: list[str]) -> Iterator[tuple[str, str, bool]]:
    """Yield the column name, the logical type and whether it is nested, for each field to decode or reject.

    pyarrow shows the logical type of a group, such as a Variant, only in the text of the schema.
    """
    lines = re.findall(r"(?m)^( +)(?:required|optional|repeated) .*?(?: \((\w+)(?:\(.*\))?\))?(?:;| \{)$", schema_text)
    column_names, name = iter(names), ""
    for indent, logical_type in lines:
        is_nested = len(indent) > 2
        name = name if is_nested else next(column_names)
        if logical_type in _DECODERS or logical_type in _UNSUPPORTED_TYPES:
            yield name, logical_type, is_nested
