"""Formats timestamps with a layout."""

import datetime as dt
from collections.abc import Callable
from functools import cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from connectors.types import arrays
from runner.expressions.functions import time_zones
from runner.expressions.functions.base import INTEGER, STRING
from runner.expressions.functions.kernels import apply_by_group, encode_distinct, map_distinct
from runner.expressions.functions.layouts import MONTH_NAMES, WEEKDAY_NAMES, is_fraction, is_offset, split_layout
from runner.expressions.functions.zoned_column import Zones

_EPOCH, _MICROSECOND = dt.datetime(1970, 1, 1, tzinfo=dt.UTC), dt.timedelta(microseconds=1)

get_weekdays = partial(pc.day_of_week, week_start=7)

_ELEMENTS: dict[str, tuple[Callable[[pa.Array], pa.Array], Callable[[int], str]]] = {
    "2006": (pc.year, lambda year: f"{year:04}" if year >= 0 else f"{year:05}"),
    "06": (pc.year, lambda year: f"{abs(year) % 100:02}"),
    "January": (pc.month, lambda month: MONTH_NAMES[month - 1]),
    "Jan": (pc.month, lambda month: MONTH_NAMES[month - 1][:3]),
    "01": (pc.month, "{:02}".format),
    "1": (pc.month, str),
    "Monday": (get_weekdays, lambda weekday: WEEKDAY_NAMES[weekday]),
    "Mon": (get_weekdays, lambda weekday: WEEKDAY_NAMES[weekday][:3]),
    "02": (pc.day, "{:02}".format),
    "_2": (pc.day, "{:2}".format),
    "2": (pc.day, str),
    "002": (pc.day_of_year, "{:03}".format),
    "__2": (pc.day_of_year, "{:3}".format),
    "15": (pc.hour, "{:02}".format),
    "03": (pc.hour, lambda hour: f"{hour % 12 or 12:02}"),
    "3": (pc.hour, lambda hour: str(hour % 12 or 12)),
    "PM": (pc.hour, lambda hour: "AM" if hour < 12 else "PM"),
    "pm": (pc.hour, lambda hour: "am" if hour < 12 else "pm"),
    "04": (pc.minute, "{:02}".format),
    "4": (pc.minute, str),
    "05": (pc.second, "{:02}".format),
    "5": (pc.second, str),
}
"""For each element, the kernel that extracts its number, and the function that formats that number."""


def get_nanoseconds(timestamps: pa.Array) -> pa.Array:
    ticks_per_second = time_zones.get_ticks_per_second(timestamps)
    return pc.multiply(pc.modulo(timestamps.view(INTEGER), ticks_per_second), 10**9 // ticks_per_second)


def _format_numbers(numbers: pa.Array, format_number: Callable[[int], str], suffix: str) -> pa.Array:
    """Format `numbers`, which have a small range, by looking them up in a table. Append `suffix` to each."""
    if numbers.null_count == len(numbers):
        return numbers.cast(STRING)
    low, high = pc.min_max(numbers).as_py().values()
    texts = pa.array([format_number(number) + suffix for number in range(low, high + 1)], STRING)
    return texts.take(pc.subtract(numbers, low))


def _format_fractions(element: str, timestamps: pa.Array) -> pa.Array:
    digits = pc.ascii_lpad(get_nanoseconds(timestamps).cast(STRING), 9, "0")
    fractions = arrays.join_strings(element[0], arrays.slice_bytes(digits, 0, len(element) - 1))
    return pc.ascii_rtrim(fractions, "0" + element[0]) if element[1] == "9" else fractions


def _format_offset(element: str, offset: int) -> str:
    if element[0] == "Z" and not offset:
        return "Z"
    return time_zones.format_offset(offset, ":" if ":" in element else "", len(element.replace(":", "")) // 2)


def _format_with_strftime(text: str, timestamps: pa.Array, zones: Zones) -> pa.Array:
    def format_in_zone(name: str, microseconds: pa.Array) -> pa.Array:
        zone = time_zones.load_zone(name)
        # Arrow is several times slower at creating `datetime` objects that have a zone.
        return map_distinct(
            microseconds, lambda count: (_EPOCH + count * _MICROSECOND).astimezone(zone).strftime(text), STRING
        )

    microseconds = time_zones.floor_divide(
        timestamps.view(INTEGER), time_zones.get_ticks_per_second(timestamps) // 10**6
    )
    return format_in_zone("UTC", microseconds) if zones is None else apply_by_group(zones, format_in_zone, microseconds)


def format_with_layout(text: str, timestamps: pa.Array, zones: Zones = None) -> pa.Array:
    """Format UTC `timestamps` as local times in `zones`, with the layout `text`."""
    layout = split_layout(text)
    if layout is None:
        return _format_with_strftime(text, timestamps, zones)
    local_times = time_zones.to_local_times(timestamps, zones)
    extract_numbers = cache(lambda kernel: kernel(local_times))
    parts = [pc.if_else(timestamps.is_valid(), layout[0], None)] if layout[0] or len(layout) == 1 else []
    for element, literal in zip(layout[1::2], layout[2::2], strict=True):
        if is_fraction(element):
            parts += [_format_fractions(element, timestamps), literal]
        elif is_offset(element):
            ticks = pc.subtract(local_times.view(INTEGER), timestamps.view(INTEGER))
            offsets = pc.divide(ticks, time_zones.get_ticks_per_second(timestamps))
            parts += [map_distinct(offsets, partial(_format_offset, element), STRING), literal]
        elif element == "MST" and zones is None:
            parts += [pc.if_else(timestamps.is_valid(), "UTC", None), literal]
        elif element == "MST":
            parts += [time_zones.look_up_abbreviations(time_zones.to_unix_seconds(timestamps), zones), literal]
        else:
            kernel, format_number = _ELEMENTS[element]
            parts.append(_format_numbers(extract_numbers(kernel), format_number, literal))
    return arrays.join_strings(*parts)


def format_dates(timestamps: pa.Array, layouts: pa.Array, zones: Zones) -> pa.Array:
    """Format each of the UTC `timestamps` as a local time in its zone, with its layout."""
    operands = [timestamps] if zones is None else [timestamps, zones]
    return apply_by_group(encode_distinct(layouts), format_with_layout, *operands)
