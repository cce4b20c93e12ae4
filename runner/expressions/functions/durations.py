"""The functions and methods for durations."""

import datetime as dt
import re
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import truncate_value
from connectors.types import arrays
from runner.expressions.functions.base import DOUBLE, DURATION, INTEGER, Function
from runner.expressions.functions.kernels import encode_distinct, map_distinct
from runner.expressions.operators import to_doubles

NANOSECONDS_PER_UNIT = {
    "ns": 1,
    **dict.fromkeys(("us", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s"), 10**3),
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
    "d": 86_400 * 10**9,
}
_TERM_PATTERN = rf"(?=\.?[0-9])([0-9]{{0,30}})(?:\.([0-9]{{0,30}}))?({'|'.join(NANOSECONDS_PER_UNIT)})"
_DURATION_PATTERN = rf"[-+]?(?:(?:{_TERM_PATTERN})+|0)"


def _parse_microseconds(text: str) -> int:
    if not re.fullmatch(_DURATION_PATTERN, text):
        raise ValueError(f"{truncate_value(text)} is not a duration such as 90s, 10m, 1h30m or 2d")
    nanoseconds = sum(
        int(whole + fraction) * NANOSECONDS_PER_UNIT[unit] // 10 ** len(fraction)
        for whole, fraction, unit in re.findall(_TERM_PATTERN, text)
    )
    microseconds, remainder = divmod(nanoseconds, 1000)
    if remainder:
        raise ValueError(f"the duration {truncate_value(text)} is not a whole number of microseconds")
    if microseconds >= 2**63:
        raise ValueError(f"the duration {truncate_value(text)} is longer than 292,000 years")
    return -microseconds if text[0] == "-" else microseconds


def parse_duration(text: str) -> dt.timedelta:
    """Parse a duration such as `10m` or `1h30m`, or raise `ValueError`."""
    return dt.timedelta(microseconds=_parse_microseconds(text))


def _parse_durations(texts: pa.Array) -> pa.Array:
    encoded = encode_distinct(texts)
    texts, units = encoded.dictionary, ["us", "ms", "s", "m", "h", "d"]
    if not arrays.are_all_matching(texts, f"-?[0-9]{{1,8}}(?:{'|'.join(units)})"):  # One term that cannot overflow.
        return arrays.map_values(texts, _parse_microseconds, DURATION).take(encoded.indices)
    unit_indices = pc.index_in(pc.ascii_ltrim(texts, "-0123456789"), pa.array(units))
    unit_sizes = pa.array(NANOSECONDS_PER_UNIT[unit] // 1000 for unit in units).take(unit_indices)
    amounts = pc.ascii_rtrim(texts, "".join(units)).cast(INTEGER)
    return pc.multiply(amounts, unit_sizes).view(DURATION).take(encoded.indices)


def count_units(unit: str, durations: pa.Array) -> pa.Array:
    """Return the number of whole `unit`s in each of `durations`, truncated toward zero."""
    ticks, tick_size, unit_size = (
        durations.view(INTEGER),
        NANOSECONDS_PER_UNIT[durations.type.unit],
        NANOSECONDS_PER_UNIT[unit],
    )
    if unit_size > tick_size:
        return pc.divide(ticks, unit_size // tick_size)
    return pc.multiply_checked(ticks, tick_size // unit_size)


def _convert_to_unit(unit: str, durations: pa.Array) -> pa.Array:
    ticks_per_unit = NANOSECONDS_PER_UNIT[unit] // NANOSECONDS_PER_UNIT[durations.type.unit]
    return pc.divide(to_doubles(durations.view(INTEGER)), ticks_per_unit)


def round_to_multiples(values: pa.Array, steps: pa.Array, *, to_nearest: bool) -> pa.Array:
    """Truncate timestamps or durations to multiples of `steps`, or round them if `to_nearest` is set.

    As in Go, a timestamp is measured from the year 1, and a step that is not positive leaves the value unchanged.
    """
    unit = "ns" if "ns" in (values.type.unit, steps.type.unit) else "us"
    is_duration = pa.types.is_duration(values.type)
    result_type = pa.duration(unit) if is_duration else pa.timestamp(unit, "UTC")
    ticks = values.cast(result_type).view(INTEGER)
    step_ticks = pc.max_element_wise(count_units(unit, steps), 1, skip_nulls=False)
    if is_duration:
        remainders, directions = pc.abs(pc.remainder(ticks, step_ticks)), pc.sign(ticks)
    else:
        epoch_ticks = (dt.date(1970, 1, 1) - dt.date.min).days * NANOSECONDS_PER_UNIT["d"] // NANOSECONDS_PER_UNIT[unit]
        phases = map_distinct(step_ticks, lambda step: -epoch_ticks % step, INTEGER)
        remainders, directions = pc.modulo(pc.subtract(pc.modulo(ticks, step_ticks), phases), step_ticks), 1
    changes = pc.negate(remainders)
    if to_nearest:
        complements = pc.subtract(step_ticks, remainders)
        changes = pc.if_else(pc.less(remainders, complements), changes, complements)
    return pc.add_checked(ticks, pc.multiply(changes, directions)).view(result_type)


def _format_in_unit(nanoseconds: int, unit: str) -> str:
    whole, fraction = divmod(nanoseconds * 10**9 // NANOSECONDS_PER_UNIT[unit], 10**9)
    return f"{whole}.{fraction:09}".rstrip("0").rstrip(".") + unit


def _format_duration(nanoseconds: int) -> str:
    if nanoseconds < 0:
        return "-" + _format_duration(-nanoseconds)
    for unit in ("ns", "\N{MICRO SIGN}s", "ms"):
        if 0 < nanoseconds < 1000 * NANOSECONDS_PER_UNIT[unit]:
            return _format_in_unit(nanoseconds, unit)
    minutes, remainder = divmod(nanoseconds, NANOSECONDS_PER_UNIT["m"])
    hours_text = f"{minutes // 60}h" if minutes >= 60 else ""
    minutes_text = f"{minutes % 60}m" if minutes else ""
    return hours_text + minutes_text + _format_in_unit(remainder, "s")


def format_durations(durations: pa.Array) -> pa.Array:
    """Format `durations` in Go's syntax, such as `1h30m0s`."""
    tick_size = NANOSECONDS_PER_UNIT[durations.type.unit]
    return map_distinct(durations.view(INTEGER), lambda ticks: _format_duration(ticks * tick_size), pa.string())


FUNCTIONS = {
    "duration": Function(
        "string",
        "A duration, parsed from a string such as `90s`, `-1.5h` or `1h30m`. "
        "The units are `ns`, `us`, `µs`, `ms`, `s`, `m`, `h` and `d`, and the resolution is one microsecond.",
        _parse_durations,
        DURATION,
    ),
    **{
        name: Function("duration", f"The {name.lower()}, with a fraction.", partial(_convert_to_unit, unit), DOUBLE)
        for name, unit in (("Hours", "h"), ("Minutes", "m"), ("Seconds", "s"))
    },
    **{
        name: Function("duration", f"The whole {name.lower()}.", partial(count_units, unit), INTEGER)
        for name, unit in (("Milliseconds", "ms"), ("Microseconds", "us"), ("Nanoseconds", "ns"))
    },
    "Abs": Function("duration", "The absolute value.", pc.abs_checked, DURATION),
}
