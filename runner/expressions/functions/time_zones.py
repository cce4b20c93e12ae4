"""Converts between UTC and local time.

Arrow's own conversion ignores daylight saving time after 2037, so the rules come from `zoneinfo`.
"""

import datetime as dt
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import truncate_value
from runner.expressions.functions.base import BOOLEAN, INTEGER, STRING
from runner.expressions.functions.durations import NANOSECONDS_PER_UNIT
from runner.expressions.functions.kernels import apply_by_group, encode_distinct, map_distinct
from runner.expressions.functions.zoned_column import Zones

type _RuleReader = Callable[[dt.datetime], Any]

SECONDS_PER_DAY = 86_400
_MIN_SECONDS, _MAX_SECONDS = -62_135_510_400, 253_402_214_399
"""One day inside the range of `datetime`, so that adding an offset cannot overflow."""


@lru_cache(maxsize=1024)
def load_zone(name: str) -> dt.tzinfo:
    """Return the zone with the IANA `name`, or with a fixed offset such as `+02:00`. Raise `ValueError` if unknown."""
    from zoneinfo import ZoneInfo

    if name in ("", "UTC"):
        return dt.UTC
    try:
        if re.fullmatch(r"[-+][0-9]{2}:[0-9]{2}(:[0-9]{2})?", name):
            return dt.timezone(dt.datetime.strptime(name, "%z").utcoffset() or dt.timedelta(), name.replace(":", ""))
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError(
            f'{truncate_value(name)} is not a time zone such as "Europe/Zurich", "UTC" or "+02:00"'
        ) from None


def encode_zones(names: pa.Array) -> pa.Array:
    """Dictionary-encode the zone `names`. Raise `ValueError` if one is unknown."""
    zones = encode_distinct(names)
    for name in zones.dictionary.to_pylist():
        load_zone(name)
    return zones


def format_offset(offset: int, separator: str, part_count: int) -> str:
    """Format `offset` seconds as a sign and the first `part_count` of hours, minutes and seconds."""
    parts = (abs(offset) // 3600, abs(offset) // 60 % 60, abs(offset) % 60)
    return ("-" if offset < 0 else "+") + separator.join(f"{part:02}" for part in parts[:part_count])


def get_ticks_per_second(timestamps: pa.Array) -> int:
    return 10**9 // NANOSECONDS_PER_UNIT[timestamps.type.unit]


def floor_divide(values: pa.Array, divisor: int) -> pa.Array:
    return pc.divide(pc.subtract(values, pc.modulo(values, divisor)), divisor)


def to_unix_seconds(timestamps: pa.Array) -> pa.Array:
    return floor_divide(timestamps.view(INTEGER), get_ticks_per_second(timestamps))


def _read_rule_at(read_rule: _RuleReader, zone_name: str, second: int) -> Any:
    return read_rule(dt.datetime.fromtimestamp(min(max(second, _MIN_SECONDS), _MAX_SECONDS), load_zone(zone_name)))


@lru_cache(maxsize=1 << 15)
def _read_day_rule(read_rule: _RuleReader, zone_name: str, day: int) -> Any:
    """Return the rule that applies throughout `day`, which is counted from 1970, or None if it has a transition."""
    rule = _read_rule_at(read_rule, zone_name, day * SECONDS_PER_DAY)
    return rule if rule == _read_rule_at(read_rule, zone_name, (day + 1) * SECONDS_PER_DAY) else None


def _look_up_rules(read_rule: _RuleReader, result_type: pa.DataType, seconds: pa.Array, zones: pa.Array) -> pa.Array:
    """Apply `read_rule` to the local time of each Unix time in `seconds`, once per day unless it has a transition."""

    def look_up_zone(name: str, seconds: pa.Array) -> pa.Array:
        days = floor_divide(seconds, SECONDS_PER_DAY)
        rules = map_distinct(days, partial(_read_day_rule, read_rule, name), result_type)
        if rules.null_count == seconds.null_count:
            return rules
        remaining_seconds = pc.if_else(rules.is_null(), seconds, None)
        return pc.coalesce(rules, map_distinct(remaining_seconds, partial(_read_rule_at, read_rule, name), result_type))

    return apply_by_group(zones, look_up_zone, seconds)


def _get_offset_seconds(local_time: dt.datetime) -> int:
    return int((local_time.utcoffset() or dt.timedelta()).total_seconds())


look_up_offsets = partial(_look_up_rules, _get_offset_seconds, INTEGER)
look_up_abbreviations = partial(_look_up_rules, dt.datetime.tzname, STRING)
look_up_daylight_saving = partial(_look_up_rules, lambda local_time: bool(local_time.dst()), BOOLEAN)


def add_seconds(timestamps: pa.Array, seconds: pa.Array) -> pa.Array:
    ticks = pc.multiply_checked(seconds, get_ticks_per_second(timestamps))
    return pc.add_checked(timestamps.view(INTEGER), ticks).view(timestamps.type)


def to_local_times(timestamps: pa.Array, zones: Zones) -> pa.Array:
    """Convert UTC `timestamps` to timestamps without an offset, in `zones`."""
    naive = timestamps.view(pa.timestamp(timestamps.type.unit))
    return naive if zones is None else add_seconds(naive, look_up_offsets(to_unix_seconds(naive), zones))


def from_local_times(local_times: pa.Array, zones: Zones) -> pa.Array:
    """Convert `local_times` in `zones` to UTC. A skipped or repeated time gets the offset that Go chooses."""
    timestamps = local_times.view(pa.timestamp(local_times.type.unit, "UTC"))
    if zones is None:
        return timestamps
    seconds = to_unix_seconds(local_times)
    offsets = look_up_offsets(pc.subtract(seconds, look_up_offsets(seconds, zones)), zones)
    return add_seconds(timestamps, pc.negate(offsets))
