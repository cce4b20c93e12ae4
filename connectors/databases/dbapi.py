"""Converts between batches and the rows of a DB-API driver."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from connectors.batch.batch import Batch, attribute_errors_to_column
from connectors.databases.model import ColumnInfo, TableScan
from connectors.errors import InvalidValueError
from connectors.types import arrays
from connectors.types.column import Column

_INITIAL_FETCH_ROWS = 128
_MAX_FETCH_VALUES = 1 << 16  # More Python objects than this do not fit in the CPU cache.

type ColumnDecoder = Callable[[Sequence[Any], ColumnInfo], Column]


def fetch_batches(
    fetch_rows: Callable[[int], Sequence[Any]],
    scan: TableScan,
    decode_values: ColumnDecoder,
    block_bytes: int,
    start_row: int = 1,
) -> Iterator[Batch]:
    """Yield at least one batch, each of at most about `block_bytes`. `start_row` is the number of the first row."""
    scan.validate_unique_names()
    next_row, fetch_count = start_row, _INITIAL_FETCH_ROWS
    while True:
        with _disable_garbage_collection():
            batch = _decode_rows(fetch_rows(fetch_count), scan, decode_values, next_row)
        if len(batch) or next_row == start_row:
            yield batch
        if not len(batch):
            return
        next_row += len(batch)
        rows_per_block = block_bytes * len(batch) // (batch.nbytes + 1)
        fetch_count = max(1, min(_MAX_FETCH_VALUES // len(scan.columns), rows_per_block))


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Rows contain no reference cycles, and scanning them for garbage takes a third of the time of a read."""
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _decode_rows(rows: Sequence[Any], scan: TableScan, decode_values: ColumnDecoder, start_row: int) -> Batch:
    value_lists = list(zip(*rows, strict=True)) or [()] * len(scan.columns)
    columns: dict[str, Column] = {}
    for info, values in zip(scan.columns, value_lists, strict=True):
        try:
            with attribute_errors_to_column(info.name):
                columns[info.name] = replace(decode_values(values, info), source_type=info.source_type)
        except InvalidValueError as error:
            failure = arrays.find_first_failure(
                len(values), lambda start, count: decode_values(values[start : start + count], info), InvalidValueError
            )
            row_index, cause = failure or (0, error)
            cause.column = info.name
            location = _format_row_location(scan, rows[row_index], start_row + row_index if failure else None)
            raise cause.with_location(location) from None
    return scan.create_batch(columns, len(rows), start_row)


def _format_row_location(scan: TableScan, row: Sequence[Any], row_number: int | None) -> str:
    key = {
        info.name: Column(pa.array([_format_key_value(value)]))
        for info, value in zip(scan.columns, row, strict=True)
        if info.name in scan.key
    }
    return scan.create_batch(key, 1, row_number).format_location(0)


def _format_key_value(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes | bytearray) else str(value)


def to_python_rows(batch: Batch, encode_values: Callable[[str, Column], list[Any]]) -> Iterator[tuple[Any, ...]]:
    return zip(*batch.apply_with_error_location(lambda rows: rows.map_columns(encode_values)).values(), strict=True)


def encode_tab_separated(columns: list[pa.Array]) -> pa.Array:
    r"""Return one line per row, in the text format of COPY and LOAD DATA: backslash escapes, and `\N` for null."""
    for character, escape in (("\\", "\\\\"), ("\t", "\\t"), ("\n", "\\n"), ("\r", "\\r")):
        columns = [
            pc.replace_substring(strings, character, escape)
            if arrays.contains_any_byte(strings, character.encode())
            else strings
            for strings in columns
        ]
    return arrays.join_strings(
        pc.binary_join_element_wise(*columns, "\t", null_handling="replace", null_replacement="\\N"), "\n"
    )
