"""Loads rows with COPY: in binary format if that is exact for every column, and otherwise in text format."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pgpq
import pyarrow as pa
import pyarrow.compute as pc

from connectors.batch.batch import Batch
from connectors.databases.dbapi import encode_tab_separated
from connectors.databases.model import ColumnInfo
from connectors.databases.postgres.types import BINARY_TYPES
from connectors.errors import InvalidValueError
from connectors.types import arrays
from connectors.types.column import Column, ColumnEncoding
from connectors.types.format import to_text


def copy_batches(
    driver: Any, target: str, columns: Sequence[ColumnInfo], batches: Iterable[Batch], *, freeze: bool
) -> int:
    """Return the number of stored rows. With `freeze`, they are visible to older snapshots too."""
    infos = {column.name: column for column in columns}
    is_binary = all(map(_has_binary_format, columns))
    command = f"COPY {target} FROM STDIN (FORMAT {'binary' if is_binary else 'text'}, FREEZE {freeze})".encode()
    with driver.cursor() as cursor:
        with cursor.copy(command) as stream:
            for data in (_encode_binary_batches if is_binary else _encode_text_batches)(infos, batches):
                stream.write(data)
        return int(cursor.rowcount)


def _has_binary_format(info: ColumnInfo) -> bool:
    is_decimal = info.wire_type == "numeric" and info.type is not None and pa.types.is_decimal128(info.type)
    return is_decimal or info.wire_type in BINARY_TYPES or info.wire_type in ("uuid", "json", "jsonb")


def _encode_binary_batches(infos: dict[str, ColumnInfo], batches: Iterable[Batch]) -> Iterator[bytes]:
    encoder = None
    for batch in batches:
        record_batch = pa.record_batch(
            batch.apply_with_error_location(
                lambda rows: rows.map_columns(lambda name, column: _to_binary_values(column, infos[name]))
            )
        )
        if encoder is None:
            encoder = pgpq.ArrowToPostgresBinaryEncoder(record_batch.schema)
            yield encoder.write_header()
        yield encoder.write_batch(record_batch)
    if encoder:
        yield encoder.finish()


def _to_binary_values(column: Column, info: ColumnInfo) -> pa.Array:
    """The server does not convert binary values, so they must have exactly the type of its column."""
    values = column.values
    assert values.type == info.type
    if info.wire_type == "uuid":
        return values.storage.cast(pa.binary())
    if info.wire_type in ("json", "jsonb"):
        version_byte = "\x01" if info.wire_type == "jsonb" else ""
        return arrays.join_strings(version_byte, values.storage)
    return _reject_nul_characters(values) if values.type == pa.string() else values


def _reject_nul_characters(strings: pa.Array) -> pa.Array:
    if arrays.contains_any_byte(strings, b"\0") and pc.any(pc.match_substring(strings, "\0")).as_py():
        raise InvalidValueError(
            "PostgreSQL cannot store the NUL character in text. Remove it with replace() in a derive action."
        )
    return strings


def _encode_text_batches(infos: dict[str, ColumnInfo], batches: Iterable[Batch]) -> Iterator[memoryview]:
    for batch in batches:
        text_columns = batch.apply_with_error_location(
            lambda rows: rows.map_columns(
                lambda name, column: _reject_nul_characters(_to_text_values(column, infos[name]))
            )
        )
        yield arrays.get_data_buffer(encode_tab_separated(list(text_columns.values())))


def _to_text_values(column: Column, info: ColumnInfo) -> pa.Array:
    values = column.values
    if info.wire_type == "unsupported numeric" and values.null_count < len(values):
        raise InvalidValueError(
            f"the server may silently round a value of {info.source_type.sql_type}. Use a plain numeric column."
        )
    if info.wire_type == "localized money" and values.null_count < len(values):
        raise InvalidValueError(
            'the server would misread the amount under its "lc_monetary" setting. Use a numeric column.'
        )
    if column.encoding is ColumnEncoding.TYPED and arrays.is_list(values.type):
        items = _to_text_values(Column(values.flatten()), info)
        if not arrays.is_list(values.type.value_type):
            items = arrays.join_strings(
                '"', pc.replace_substring(pc.replace_substring(items, "\\", "\\\\"), '"', '\\"'), '"'
            )
        return arrays.join_strings(
            "{", pc.binary_join(arrays.build_lists(pc.list_value_length(values), items.fill_null("NULL")), ","), "}"
        )
    if values.type == pa.binary():
        return arrays.map_values(values, lambda data: "\\x" + data.hex(), pa.string())
    return column.text_format.normalize_numbers(values) if column.encoding is ColumnEncoding.TEXT else to_text(column)
