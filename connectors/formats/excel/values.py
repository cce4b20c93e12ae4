"""Converts the stored values of cells to text, at full precision."""

import datetime as dt
import math
import re
from collections.abc import Iterator
from enum import IntEnum

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import truncate_value
from connectors.formats.excel.number_formats import GENERAL_FORMAT, FormatKind, NumberFormat
from connectors.formats.excel.workbook import Workbook
from connectors.limits import MAX_RECORD_BYTES
from connectors.types import arrays

_DAY_MILLISECONDS = 86_400_000
_UNIX_EPOCH = dt.datetime(1970, 1, 1)
_MIN_MILLISECONDS, _MAX_MILLISECONDS = (
    (bound - _UNIX_EPOCH) // dt.timedelta(milliseconds=1) for bound in (dt.datetime.min, dt.datetime.max)
)
_UNIX_EPOCH_SERIAL_1900, _UNIX_EPOCH_SERIAL_1904 = 25_569, 24_107
_LEAP_DAY_SERIAL = 60
"""The 1900 date system counts 29 February 1900, which did not exist."""
_TEXT_TYPES = ("s", "str", "inlineStr", "e")
_ISO_DURATION = re.compile(r"(-?)P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?")


CELL_SCHEMA = pa.schema({"row": pa.int32(), "column": pa.int32(), "text": pa.string(), "kind": pa.int8()})


class CellKind(IntEnum):
    TEXT = 0
    TYPED = 1
    """A number, a boolean, a date, a time or a duration."""
    UNCALCULATED = 2
    INVALID_DATE = 3


class ValueConverter:
    """Its methods take the cells of `resolve_positions`, and may be called from several threads."""

    def __init__(self, workbook: Workbook, decimal_mark: str) -> None:
        self._workbook, self._decimal_mark = workbook, decimal_mark
        self._number_formats, self._shared_strings = workbook.number_formats, workbook.shared_strings
        self._shared_string_lengths = pc.binary_length(self._shared_strings).cast(pa.int32())

    def split_cells(self, cells: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Split `cells` between rows, so that the shared strings of no part exceed `MAX_RECORD_BYTES`."""
        attributes = cells["attributes"]
        is_shared = pc.equal(attributes.dictionary.field("type"), "s").take(attributes.indices)
        lengths = self._shared_string_lengths.take(_parse_indices(cells["value"].filter(is_shared)))
        if pc.sum(lengths, min_count=0).as_py() <= MAX_RECORD_BYTES:
            yield cells
            return
        first_row, last_row = cells["row"][0].as_py(), cells["row"][-1].as_py()
        if first_row == last_row:
            raise ValueError(f"row {first_row} is larger than the limit of 16 MiB")
        cell_count = pc.less_equal(cells["row"], (first_row + last_row) // 2).true_count
        yield from self.split_cells(cells[:cell_count])
        yield from self.split_cells(cells[cell_count:])

    def convert_cells(self, cells: pa.RecordBatch) -> pa.RecordBatch:
        """Return those of `cells` that are not empty, in `CELL_SCHEMA`."""
        values, attributes = cells["value"], cells["attributes"]
        keys = [
            (item["type"], self._number_formats.get(item["style"], GENERAL_FORMAT) if item["type"] == "n" else None)
            for item in attributes.dictionary.to_pylist()
        ]
        group_ids = {key: index for index, key in enumerate(dict.fromkeys(keys))}
        cell_group_ids = pa.array(map(group_ids.get, keys), pa.int32()).take(attributes.indices)
        has_value = pc.binary_length(values).cast(pa.bool_())
        indices, texts = [], []
        for (cell_type, number_format), group_id in group_ids.items():
            is_in_group = pc.equal(cell_group_ids, pa.scalar(group_id, pa.int32()))
            indices.append(pc.indices_nonzero(pc.and_(is_in_group, has_value)).cast(pa.int32()))
            texts.append(self._format_values(values.take(indices[-1]), cell_type, number_format))
        order = pc.inverse_permutation(pa.concat_arrays(indices), max_index=len(cells) - 1)
        cell_texts = pa.concat_arrays(texts).take(order)

        is_typed = pa.array([cell_type not in _TEXT_TYPES for cell_type, _ in keys]).take(attributes.indices)
        kinds = is_typed.cast(pa.int8())
        for kind, mask, substitutes in (
            (CellKind.INVALID_DATE, pc.and_(has_value, cell_texts.is_null()), values),
            (CellKind.UNCALCULATED, self._find_uncalculated(cells, is_typed), "="),
        ):
            if mask.true_count:
                mask = mask.fill_null(False)
                kinds = pc.if_else(mask, pa.scalar(kind, pa.int8()), kinds)
                cell_texts = pc.if_else(mask, substitutes, cell_texts)
        result = pa.record_batch([cells["row"], cells["column"], cell_texts, kinds], schema=CELL_SCHEMA)
        is_filled = pc.binary_length(cell_texts).cast(pa.bool_())
        return result if is_filled.true_count == len(result) else result.filter(is_filled)

    def _find_uncalculated(self, cells: pa.RecordBatch, is_typed: pa.Array) -> pa.Array:
        """Return a mask of the formulas without a saved result. An empty result is valid only as text."""
        if not cells["has_formula"].true_count:
            return cells["has_formula"]
        placeholders = pa.array(["", "0"] if self._workbook.has_placeholder_results else [""])
        is_placeholder = pc.and_(is_typed, pc.is_in(cells["value"], placeholders))
        return pc.and_(cells["has_formula"], pc.or_(cells["value"].is_null(), is_placeholder))

    def _format_values(self, values: pa.Array, cell_type: str, number_format: NumberFormat | None) -> pa.Array:
        """Return the text of each of the stored `values`, or null for a date that is out of range."""
        if number_format:
            return self._format_numeric_values(pc.ascii_trim_whitespace(values), number_format)
        match cell_type:
            case "s":
                return self._shared_strings.take(_parse_indices(values)).cast(pa.string())
            case "b":
                return pc.ascii_trim_whitespace(values).cast(pa.bool_()).cast(pa.string())
            case "d":
                return arrays.map_values(values, _format_iso_value, pa.string())
        if cell_type not in _TEXT_TYPES:
            raise ValueError(f"a cell has the unknown type {truncate_value(cell_type)}")
        return values

    def _format_numeric_values(self, values: pa.Array, number_format: NumberFormat) -> pa.Array:
        if number_format.kind in (FormatKind.NUMBER, FormatKind.ZERO_PADDED):
            texts = _format_numbers(values)
            if self._decimal_mark != ".":
                texts = pc.replace_substring(texts, ".", self._decimal_mark)
            if number_format.kind == FormatKind.ZERO_PADDED:
                texts = arrays.transform_selected(texts, pc.ascii_is_decimal(texts), number_format.pad_digits)
            return texts
        serials = values.cast(pa.float64())
        if number_format.kind == FormatKind.DURATION:
            return arrays.map_values(serials, _format_duration, pa.string())
        texts = _format_serial_dates(serials, uses_1904_dates=self._workbook.uses_1904_dates)
        if number_format.kind == FormatKind.TIME and (is_negative := pc.less(serials, 0)).true_count:
            durations = arrays.map_values(serials.filter(is_negative), _format_duration, pa.string())
            texts = pc.replace_with_mask(texts, is_negative, durations)
        return texts


def _parse_indices(values: pa.Array) -> pa.Array:
    if not arrays.are_all_true(pc.ascii_is_decimal(values)):
        values = pc.ascii_trim_whitespace(arrays.mask_values(pc.equal(values, ""), values))
    return values.cast(pa.int32())


def _format_numbers(values: pa.Array) -> pa.Array:
    """Return the shortest text that identifies each double, as `_format_number` does."""
    numbers = pc.add(values.cast(pa.float64()), 0.0)  # The addition removes the sign of -0.
    magnitudes = pc.abs(numbers)
    # Outside this range, Arrow uses an exponent where Python does not, or the reverse.
    is_in_range = pc.and_(pc.less(magnitudes, 1e10), pc.or_(pc.greater_equal(magnitudes, 1e-4), pc.equal(numbers, 0.0)))
    texts = numbers.cast(pa.string())
    if not is_in_range.false_count:
        return texts
    return arrays.transform_selected(pc.if_else(is_in_range, texts, values), pc.invert(is_in_range), _format_number)


def _format_number(value: str) -> str:
    """An integer keeps all of its digits, even if a double cannot represent it."""
    if value.lstrip("+-").isdigit():
        return str(int(value))
    if not math.isfinite(number := float(value)):
        raise ValueError(f"a cell has the number {value}, which is not finite")
    return repr(number).removesuffix(".0")


def _format_serial_dates(serials: pa.Array, *, uses_1904_dates: bool) -> pa.Array:
    """Format day counts as ISO 8601, rounded to milliseconds. A count from 0 to below 1 is a time of day."""
    days = pc.floor(serials)
    time_of_day = pc.round(pc.multiply(pc.multiply(pc.subtract(serials, days), 86_400.0), 1000.0))
    is_time = pc.and_(pc.equal(days, 0.0), pc.less(time_of_day, float(_DAY_MILLISECONDS)))
    if not uses_1904_dates:
        precedes_leap_day = pc.and_(pc.greater(serials, 0.0), pc.less(serials, float(_LEAP_DAY_SERIAL)))
        days = pc.add(days, precedes_leap_day.cast(pa.float64()))
    days = pc.subtract(days, float(_UNIX_EPOCH_SERIAL_1904 if uses_1904_dates else _UNIX_EPOCH_SERIAL_1900))
    milliseconds = pc.add(pc.multiply(days, float(_DAY_MILLISECONDS)), time_of_day)
    is_valid = pc.and_(
        pc.greater_equal(milliseconds, _MIN_MILLISECONDS), pc.less_equal(milliseconds, _MAX_MILLISECONDS)
    )
    timestamps = pc.if_else(is_valid, milliseconds, None).cast(pa.int64()).cast(pa.timestamp("ms"))
    texts = timestamps.cast(pa.timestamp("us")).cast(pa.string())
    is_whole_second = pc.ends_with(texts, ".000000")
    is_midnight = pc.and_not(pc.ends_with(texts, " 00:00:00.000000"), is_time)
    texts = _slice_selected(texts, is_whole_second, 0, len("1970-01-01 00:00:00"))
    texts = _slice_selected(texts, is_midnight, 0, len("1970-01-01"))
    return _slice_selected(texts, is_time, len("1970-01-01 "))


def _slice_selected(texts: pa.Array, mask: pa.Array, start: int, stop: int | None = None) -> pa.Array:
    return pc.if_else(mask, arrays.slice_bytes(texts, start, stop), texts) if mask.true_count else texts


def _format_duration(days: float) -> str | None:
    """Return hours, minutes and seconds, such as `-30:05:00`, or None if `days` exceeds the range of dates."""
    if not abs(days) * _DAY_MILLISECONDS <= _MAX_MILLISECONDS - _MIN_MILLISECONDS:
        return None
    total_milliseconds = round(days * _DAY_MILLISECONDS)
    seconds, milliseconds = divmod(abs(total_milliseconds), 1000)
    sign, fraction = "-" if total_milliseconds < 0 else "", f".{milliseconds:03}000" if milliseconds else ""
    return f"{sign}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{fraction}"


def _format_iso_value(value: str) -> str | None:
    """Format a date, a time or a duration that is stored as ISO 8601, as in strict OOXML, or return None."""
    value = value.strip().removesuffix("Z")
    try:
        if duration := _ISO_DURATION.fullmatch(value):
            days, hours, minutes, seconds = (float(part or 0) for part in duration.groups()[1:])
            return _format_duration((days + (hours + (minutes + seconds / 60) / 60) / 24) * (-1 if duration[1] else 1))
        is_time = ":" in value[:4]
        timestamp = dt.datetime.fromisoformat(f"1970-01-01T{value.removeprefix('T')}" if is_time else value)
        timestamp += dt.timedelta(microseconds=round(timestamp.microsecond, -3) - timestamp.microsecond)
    except OverflowError, ValueError:
        return None
    return str(timestamp.timetz()) if is_time else str(timestamp).removesuffix(" 00:00:00")
