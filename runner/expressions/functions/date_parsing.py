"""Parses strings into timestamps, with a layout or in the default formats."""

import datetime as dt
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import truncate_value
from connectors.types import arrays
from connectors.types.column import Column
from connectors.types.text_format import DATE_PATTERN, TIMESTAMP_PATTERN, TIMESTAMPTZ_PATTERN
from connectors.types.type_names import TIMESTAMPTZ
from runner.expressions.coercion import to_utc_timestamps
from runner.expressions.functions import time_zones
from runner.expressions.functions.base import BOOLEAN, INTEGER, STRING
from runner.expressions.functions.gregorian import count_epoch_days
from runner.expressions.functions.kernels import apply_by_group, encode_distinct, get_constant, map_distinct
from runner.expressions.functions.layouts import (
    MONTH_NAMES,
    WEEKDAY_NAMES,
    Layout,
    is_fraction,
    is_offset,
    split_layout,
)
from runner.expressions.functions.time_zones import SECONDS_PER_DAY
from runner.expressions.functions.zoned_column import Zones

_ISO_TYPES = {f"{DATE_PATTERN}|{TIMESTAMP_PATTERN}": pa.timestamp("us"), TIMESTAMPTZ_PATTERN: TIMESTAMPTZ}
_DEFAULT_LAYOUTS = (
    "Mon, 02 Jan 2006 15:04:05 MST",
    "Monday, 02-Jan-06 15:04:05 MST",
    "02 Jan 06 15:04 MST",
    "2006-01-02T15:04:05Z07:00",
    "2006-01-02 15:04:05",
    "15:04:05",
)
_MONTH_ABBREVIATIONS = [name[:3].lower() for name in MONTH_NAMES]
_ELEMENTS = {
    "2006": ("year", "[0-9]{4}"),
    "06": ("short_year", "[0-9]{2}"),
    "January": ("month_name", f"(?i:{'|'.join(MONTH_NAMES)})"),
    "Jan": ("month_name", f"(?i:{'|'.join(_MONTH_ABBREVIATIONS)})"),
    "01": ("month", "0[1-9]|1[0-2]"),
    "1": ("month", "1[0-2]|0?[1-9]"),
    "Monday": ("weekday", f"(?i:{'|'.join(WEEKDAY_NAMES)})"),
    "Mon": ("weekday", f"(?i:{'|'.join(name[:3] for name in WEEKDAY_NAMES)})"),
    "02": ("day", "[0-9]{2}"),
    "_2": ("day", " ?[0-9]{1,2}"),
    "2": ("day", "[0-9]{1,2}"),
    "002": ("year_day", "[0-9]{3}"),
    "__2": ("year_day", " {0,2}[0-9]{1,3}"),
    "15": ("hour", "2[0-3]|[01]?[0-9]"),
    "03": ("hour", "0[0-9]|1[0-2]"),
    "3": ("hour", "1[0-2]|0?[0-9]"),
    "04": ("minute", "[0-5][0-9]"),
    "4": ("minute", "[0-5]?[0-9]"),
    "05": ("second", "[0-5][0-9]"),
    "5": ("second", "[0-5]?[0-9]"),
    "PM": ("meridiem", "[AaPp][Mm]"),
    "pm": ("meridiem", "[AaPp][Mm]"),
    "MST": ("abbreviation", "ChST|MeST|[A-Z]{3,5}|[-+][0-9]{2,4}"),
}
"""For each element, the field that it sets and its RE2 pattern."""
_OPTIONALLY_PADDED = ("01", "02", "03", "04", "05")
"""The elements whose leading zero may be absent between separators."""
_TWO_DIGIT_PATTERNS = {
    "15": "2[0-3]|[01][0-9]",
    **{element[1]: _ELEMENTS[element][1] for element in _OPTIONALLY_PADDED},
}
_OPTIONAL_FRACTION = ("fraction", "(?:[.,][0-9]+)?")


def _get_element_patterns(layout: Layout, index: int) -> list[tuple[str, str]]:
    """Return the field and the pattern of each part of the element at `index` of `layout`."""
    element, next_element = layout[index], layout[index + 2] if index + 2 < len(layout) else ""
    if is_fraction(element):
        return [("fraction", f"[.,][0-9]{{{len(element) - 1}}}") if element[1] == "0" else _OPTIONAL_FRACTION]
    if is_offset(element):
        return [("offset", "Z|[-+](?:[01][0-9]|2[0-3])" + ":?[0-5][0-9]" * (len(element.replace(":", "")) // 2 - 1))]
    is_delimited = (index == 1 or layout[index - 1]) and (not next_element or layout[index + 1])
    field, pattern = _ELEMENTS[element[1] if is_delimited and element in _OPTIONALLY_PADDED else element]
    if next_element.isdigit() and not layout[index + 1]:  # Otherwise RE2 would backtrack, and parse 130 as 1:30.
        pattern = _TWO_DIGIT_PATTERNS.get(element, pattern)
    has_implicit_fraction = field == "second" and not any(map(is_fraction, layout[1::2]))
    return [(field, pattern), _OPTIONAL_FRACTION] if has_implicit_fraction else [(field, pattern)]


def _build_pattern(layout: Layout) -> str:
    """Return an RE2 pattern for `layout`, with a named group for the last occurrence of each field."""
    parts: list[str] = []
    fields = {"weekday"}
    for index in reversed(range(len(layout))):
        if index % 2 == 0:
            parts.append("(?: +|$)".join(map(re.escape, re.split(" +", layout[index]))))
            continue
        for field, pattern in reversed(_get_element_patterns(layout, index)):
            parts.append(f"(?:{pattern})" if field in fields else f"(?P<{field}>{pattern})")
            fields.add(field)
    return "".join(reversed(parts))


def _parse_offset(text: str) -> int:
    digits = text[1:].replace(":", "").ljust(6, "0")
    return (int(digits[:2]) * 3600 + int(digits[2:4]) * 60 + int(digits[4:])) * (-1 if text[0] == "-" else 1)


def _parse_integers(fields: Mapping[str, pa.Array], name: str, default: int) -> pa.Array:
    """Return the field `name` as integers, or `default` if the layout has no such field."""
    if name not in fields:
        return pc.if_else(fields["text"].is_valid(), default, None)
    digits = fields[name]
    return (pc.ascii_ltrim(digits, " ") if arrays.contains_any_byte(digits, b" ") else digits).cast(INTEGER)


def _raise_for_rows(fields: Mapping[str, pa.Array], is_invalid: pa.Array, problem: str) -> None:
    if is_invalid.true_count:
        raise ValueError(f"{truncate_value(fields['text'].filter(is_invalid)[0].as_py())} {problem}")


def _compute_epoch_days(fields: Mapping[str, pa.Array]) -> pa.Array:
    years, months, days = (_parse_integers(fields, *field) for field in (("year", 0), ("month", 1), ("day", 1)))
    if "short_year" in fields and "year" not in fields:
        years = map_distinct(fields["short_year"], lambda year: int(year) + (1900 if year >= "69" else 2000), INTEGER)
    if "month_name" in fields:
        months = map_distinct(
            fields["month_name"], lambda name: _MONTH_ABBREVIATIONS.index(name[:3].lower()) + 1, INTEGER
        )
    if "year_day" in fields:
        epoch_days = count_epoch_days(years, 1, _parse_integers(fields, "year_day", 1))
        checks = [(pc.year, years)]
        checks += [(pc.month, months)] if fields.keys() & {"month", "month_name"} else []
        checks += [(pc.day, days)] if "day" in fields else []
    else:
        epoch_days, checks = count_epoch_days(years, months, days), [(pc.day, days)]
    dates = epoch_days.cast(pa.int32()).view(pa.date32())
    for kernel, expected in checks:
        _raise_for_rows(fields, pc.not_equal(kernel(dates), expected), "is not a date in the calendar")
    return epoch_days


def _compute_local_seconds(fields: Mapping[str, pa.Array]) -> pa.Array:
    seconds = pc.multiply(_compute_epoch_days(fields), SECONDS_PER_DAY)
    for name, unit_seconds in (("hour", 3600), ("minute", 60), ("second", 1)):
        if name in fields:
            seconds = pc.add(seconds, pc.multiply(fields[name].cast(INTEGER), unit_seconds))
    if "meridiem" in fields:
        hours = _parse_integers(fields, "hour", 0)
        is_afternoon = pc.equal(pc.ascii_upper(fields["meridiem"]), "PM")
        seconds = pc.if_else(pc.and_(is_afternoon, pc.less(hours, 12)), pc.add(seconds, 12 * 3600), seconds)
        seconds = pc.if_else(pc.and_not(pc.equal(hours, 12), is_afternoon), pc.subtract(seconds, 12 * 3600), seconds)
    return seconds


def _resolve_abbreviations(fields: Mapping[str, pa.Array], local_seconds: pa.Array, zones: Zones) -> pa.Array:
    """Return the UTC offset that each zone abbreviation has in its zone, at that time or in the adjacent seasons."""
    names = fields["abbreviation"]
    offsets = pc.if_else(pc.is_in(names, pa.array(["UTC", "GMT"])), 0, None)
    for day_shift in (-1, 1, -120, 120, -240):
        if zones is not None and offsets.null_count > names.null_count:
            seconds = pc.add(local_seconds, day_shift * SECONDS_PER_DAY)
            is_match = pc.equal(time_zones.look_up_abbreviations(seconds, zones), names)
            offsets = pc.coalesce(offsets, pc.if_else(is_match, time_zones.look_up_offsets(seconds, zones), None))
    _raise_for_rows(
        fields,
        pc.and_(names.is_valid(), offsets.is_null()),
        'has a zone abbreviation with an unknown offset; pass its zone, as in date(text, layout, "America/Chicago")',
    )
    return offsets


def _build_times(texts: pa.Array, matches: pa.Array, zones: Zones) -> pa.Array:
    """Return a struct array of the local time of `matches`, and its UTC offset in seconds if `texts` state one."""
    fields = {"text": texts, **dict(zip(matches.type.names, matches.flatten(), strict=True))}
    local_seconds = _compute_local_seconds(fields)
    microseconds = pc.multiply(local_seconds, 10**6)
    if "fraction" in fields and arrays.get_max_length(fields["fraction"]):
        digits = pc.ascii_rpad(pc.ascii_rtrim(arrays.slice_bytes(fields["fraction"], 1), "0"), 6, "0")
        _raise_for_rows(fields, pc.greater(pc.binary_length(digits), 6), "is more precise than one microsecond")
        microseconds = pc.add(microseconds, digits.cast(INTEGER))
    offsets = pa.nulls(len(texts), INTEGER)
    if "offset" in fields:
        offsets = map_distinct(fields["offset"], _parse_offset, INTEGER)
    elif "abbreviation" in fields:
        offsets = _resolve_abbreviations(fields, local_seconds, zones)
    return pc.make_struct(microseconds.view(pa.timestamp("us")), offsets, field_names=["local_time", "offset"])


def _parse_with_strptime(layout_text: str, texts: pa.Array) -> pa.Array:
    def parse_text(text: str) -> tuple[dt.datetime, int | None]:
        try:
            time = dt.datetime.strptime(text, layout_text)
        except re.error:
            raise ValueError(f"the layout {truncate_value(layout_text)} repeats a code") from None
        offset = time.utcoffset()
        return time.replace(tzinfo=None), None if offset is None else int(offset.total_seconds())

    return map_distinct(texts, parse_text, pa.struct({"local_time": pa.timestamp("us"), "offset": INTEGER}))


def _parse_with_layout(layout_text: str, texts: pa.Array, zones: Zones = None) -> pa.Array:
    """Return the local times and offsets of `texts`, as `_build_times` does."""
    if "MST" in layout_text and zones is not None:  # The offset of an abbreviation depends on the row's zone.
        return _parse_rows(layout_text, texts, zones)
    encoded = encode_distinct(texts)
    return _parse_rows(layout_text, encoded.dictionary, None).take(encoded.indices)


def _parse_rows(layout_text: str, texts: pa.Array, zones: Zones) -> pa.Array:
    layout = split_layout(layout_text)
    has_codes = "%" in layout_text
    if layout is None or (has_codes and not _is_equivalent_to_strptime(layout)):
        return _parse_with_strptime(layout_text, texts)
    matches = pc.extract_regex(texts, f"^{_build_pattern(layout)}$")
    is_mismatch = pc.and_(texts.is_valid(), matches.is_null())
    if has_codes and is_mismatch.true_count:
        other_times = _parse_with_strptime(layout_text, pc.if_else(is_mismatch, texts, None))
        return pc.if_else(is_mismatch, other_times, _build_times(texts, matches, zones))
    _raise_for_rows({"text": texts}, is_mismatch, f"does not match the layout {truncate_value(layout_text)}")
    return _build_times(texts, matches, zones)


def _is_equivalent_to_strptime(layout: Layout) -> bool:
    """Return whether a text that matches `layout` has the value that `strptime` gives it."""
    elements = set(layout[1::2])
    return bool(elements & {"2006", "06"}) and ("03" in elements) == ("PM" in elements)


def _to_timestamps(times: pa.Array, zones: Zones) -> pa.Array:
    """Convert the result of `_build_times` to UTC. A time without an offset is in its zone, or else in UTC."""
    local_times, offsets = times.flatten()
    timestamps = time_zones.from_local_times(local_times, zones)
    if offsets.null_count == len(offsets):
        return timestamps
    return pc.coalesce(time_zones.add_seconds(local_times, pc.negate(offsets)).view(TIMESTAMPTZ), timestamps)


def parse_dates(texts: pa.Array, layouts: pa.Array) -> pa.Array:
    """Parse each of `texts` with its layout. A time without an offset is in UTC."""
    return _to_timestamps(apply_by_group(encode_distinct(layouts), _parse_with_layout, texts), None)


def parse_dates_in_zones(texts: pa.Array, layouts: pa.Array, zone_names: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Parse each of `texts` with its layout and in its zone, and return the UTC timestamps and their zone names.

    As in Go, a numeric offset or `UTC` in the text replaces a zone that has another offset at that time.
    """
    zones = time_zones.encode_zones(zone_names)
    texts = arrays.mask_values(zones.is_null(), texts)
    times = apply_by_group(encode_distinct(layouts), _parse_with_layout, texts, zones)
    timestamps, offsets = _to_timestamps(times, zones), times.flatten()[1]
    if offsets.null_count == len(offsets):
        return timestamps, zone_names
    has_other_offset = pc.not_equal(offsets, time_zones.look_up_offsets(time_zones.to_unix_seconds(timestamps), zones))
    is_named_offset = map_distinct(layouts, lambda layout: "MST" in layout and "07" not in layout, BOOLEAN)
    has_other_offset = pc.and_not(has_other_offset, pc.and_(is_named_offset, pc.not_equal(offsets, 0)))
    fixed_names = map_distinct(offsets, _name_fixed_zone, STRING)
    return timestamps, pc.if_else(has_other_offset.fill_null(False), fixed_names, zone_names)


def _name_fixed_zone(offset: int) -> str:
    return time_zones.format_offset(offset, ":", 3 if offset % 60 else 2) if offset else "UTC"


def parse_default_formats(column: Column) -> pa.Array:
    """Parse the strings of `column` as ISO 8601, in the `date_format` of their file, or with a default layout."""
    if len(column) > 1 and get_constant(column.values) is not None:
        return pa.repeat(parse_default_formats(column.with_values(column.values[:1]))[0], len(column))
    texts = column.text_format.normalize_dates(column.values)
    for pattern, type_ in _ISO_TYPES.items():
        if arrays.are_all_matching(texts, pattern):
            with suppress(pa.ArrowInvalid):
                return texts.cast(type_).view(TIMESTAMPTZ)
    results = []
    other_texts = arrays.mask_values(arrays.match_pattern(texts, "|".join(_ISO_TYPES)), texts)
    for layout_text in _DEFAULT_LAYOUTS:
        is_match = arrays.match_pattern(other_texts, _build_pattern(split_layout(layout_text) or []))
        if is_match.true_count:
            results.append(_to_timestamps(_parse_with_layout(layout_text, pc.if_else(is_match, texts, None)), None))
    is_parsed = reduce(pc.or_, (timestamps.is_valid() for timestamps in results), texts.is_null())
    return pc.coalesce(to_utc_timestamps(column.with_values(arrays.mask_values(is_parsed, column.values))), *results)
