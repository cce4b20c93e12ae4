"""The functions for dates, and the methods of Go's `time.Time`."""

from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from connectors.errors import InvalidValueError
from connectors.types import arrays
from connectors.types.column import Column, ColumnEncoding
from connectors.types.type_names import TIMESTAMPTZ
from runner.expressions.coercion import get_kind, to_utc_timestamps
from runner.expressions.functions import date_formatting, date_parsing, durations, time_zones
from runner.expressions.functions.base import BOOLEAN, DURATION, INTEGER, STRING, Function
from runner.expressions.functions.gregorian import count_epoch_days
from runner.expressions.functions.layouts import MONTH_NAMES, WEEKDAY_NAMES
from runner.expressions.functions.time_zones import SECONDS_PER_DAY
from runner.expressions.functions.zoned_column import Zones, attach_zones, get_zones
from runner.expressions.operators import apply_arithmetic, compare_arrays

_ZERO_TIME_SECONDS = -62_135_596_800


class _EnumColumn(Column, frozen=True):
    """Months or weekdays: integers for which `String()` returns a name."""

    names: tuple[str, ...] = ()


class _DateMethod(Function, frozen=True):
    """A function whose kernel takes the zones of the first argument, and then the arguments, with dates in UTC.

    A date that it returns has the same zones.
    """

    enum_names: tuple[str, ...] = ()
    """The name of each integer that the function can return."""

    def apply(self, operation: str, args: Sequence[Column]) -> Column:
        zones, kernel = get_zones(args[0]), self.kernel
        assert kernel is not None
        function = replace(self, kernel=lambda *operands: kernel(zones, *map(_normalize_dates, operands)))
        result = Function.apply(function, operation, args)
        return _EnumColumn(result.values, names=self.enum_names) if self.enum_names else attach_zones(result, zones)


class _ZoneSetter(Function, frozen=True):
    """A function whose kernel returns either timestamps, or a struct array of timestamps and their zones."""

    def apply(self, operation: str, args: Sequence[Column]) -> Column:
        result = Function.apply(self, operation, args)
        if not pa.types.is_struct(result.values.type):
            return result
        timestamps, zones = result.values.flatten()
        return attach_zones(Column(arrays.mask_values(zones.is_null(), timestamps)), zones)


def _normalize_dates(values: pa.Array) -> pa.Array:
    return to_utc_timestamps(Column(values)) if get_kind(values.type) == "date" else values


def _set_zones(values: pa.Array, zone_names: pa.Array) -> pa.Array:
    return pc.make_struct(_normalize_dates(values), time_zones.encode_zones(zone_names))


def _convert_to_dates(
    values: pa.Array, layouts: pa.Array | None = None, zone_names: pa.Array | None = None
) -> pa.Array:
    if values.type != STRING:
        timestamps = _normalize_dates(values)
        if zone_names is not None and not getattr(values.type, "tz", None):
            timestamps = time_zones.from_local_times(timestamps, time_zones.encode_zones(zone_names))
        return timestamps if zone_names is None else _set_zones(timestamps, zone_names)
    if layouts is None:
        return date_parsing.parse_default_formats(Column(values))
    if zone_names is None:
        return date_parsing.parse_dates(values, layouts)
    return _set_zones(*date_parsing.parse_dates_in_zones(values, layouts, zone_names))


def _parse_text_column(args: Sequence[Column]) -> Column | None:
    """Parse a single CSV argument, whose file may have a `date_format`."""
    if len(args) > 1 or args[0].encoding is not ColumnEncoding.TEXT:
        return None
    try:
        return Column(date_parsing.parse_default_formats(args[0]))
    except ValueError as error:
        raise InvalidValueError(f"date() failed: {error}. Guard against such values with a condition.") from None


def _validate_zone(index: int, *literals: object) -> None:
    if index < len(literals) and isinstance(name := literals[index], str):
        time_zones.load_zone(name)


def _add_calendar_units(
    zones: Zones, timestamps: pa.Array, years: pa.Array, months: pa.Array, days: pa.Array
) -> pa.Array:
    local_times = time_zones.to_local_times(timestamps, zones)
    # `pc.year_month_day` corrupts memory in pyarrow 27.
    shifts = ((pc.year, years), (pc.month, months), (pc.day, days))
    parts = [pc.add_checked(kernel(local_times), counts) for kernel, counts in shifts]
    local_days = time_zones.floor_divide(time_zones.to_unix_seconds(local_times), SECONDS_PER_DAY)
    day_shifts = pc.subtract(count_epoch_days(*parts), local_days)
    return time_zones.from_local_times(
        time_zones.add_seconds(local_times, pc.multiply(day_shifts, SECONDS_PER_DAY)), zones
    )


def _count_since_epoch(unit: str, zones: Zones, timestamps: pa.Array) -> pa.Array:
    tick_size, unit_size = (durations.NANOSECONDS_PER_UNIT[name] for name in (timestamps.type.unit, unit))
    if unit_size > tick_size:
        return time_zones.floor_divide(timestamps.view(INTEGER), unit_size // tick_size)
    return pc.multiply_checked(timestamps.view(INTEGER), tick_size // unit_size)


def _compare_dates(zones: Zones, left: pa.Array, right: pa.Array) -> pa.Array:
    return pc.subtract(pc.greater(left, right).cast(INTEGER), pc.less(left, right).cast(INTEGER))


def _is_zero_time(zones: Zones, timestamps: pa.Array) -> pa.Array:
    has_no_fraction = pc.equal(date_formatting.get_nanoseconds(timestamps), 0)
    return pc.and_(pc.equal(time_zones.to_unix_seconds(timestamps), _ZERO_TIME_SECONDS), has_no_fraction)


def _is_daylight_saving_time(zones: Zones, timestamps: pa.Array) -> pa.Array:
    if zones is None:
        return pc.if_else(timestamps.is_valid(), False, None)
    return time_zones.look_up_daylight_saving(time_zones.to_unix_seconds(timestamps), zones)


def _get_zone_names(zones: Zones, timestamps: pa.Array) -> pa.Array:
    return pc.if_else(timestamps.is_valid(), "UTC" if zones is None else zones.dictionary_decode(), None)


def _format_in_go_syntax(zones: Zones, values: pa.Array) -> pa.Array:
    if pa.types.is_duration(values.type):
        return durations.format_durations(values)
    return date_formatting.format_with_layout("2006-01-02 15:04:05.999999999 -0700 MST", values, zones)


def _get_names(args: Sequence[Column]) -> Column | None:
    """Return the names of months, weekdays or zones, or None for any other argument."""
    column = args[0]
    if isinstance(column, _EnumColumn):
        return Column(pa.array(column.names).take(column.values))
    return column if column.encoding is ColumnEncoding.TYPED and column.values.type == STRING else None


def _define_date_part(doc: str, kernel: Callable[[pa.Array], pa.Array], enum_names: Sequence[str] = ()) -> Function:
    return _DateMethod(
        "date",
        doc,
        lambda zones, timestamps: kernel(time_zones.to_local_times(timestamps, zones)),
        INTEGER,
        enum_names=tuple(enum_names),
    )


def _define_rounding(doc: str, *, to_nearest: bool) -> Function:
    return _DateMethod(
        "date|duration, duration",
        doc,
        lambda zones, values, steps: durations.round_to_multiples(values, steps, to_nearest=to_nearest),
    )


FUNCTIONS = {
    # The rewriter replaces a call with a literal, so it has no kernel.
    "now": Function("string?", "The start time of the run, in the [time zone](#time-zones) if one is given."),
    "date": _ZoneSetter(
        "string|date, string?, string?",
        "A timestamp, parsed with a [layout](#layouts) and in a [time zone](#time-zones) if they are given. "
        "Without a layout, the formats are ISO 8601, RFC 822, RFC 850, RFC 1123 and `15:04:05`.",
        _convert_to_dates,
        TIMESTAMPTZ,
        column_kernel=_parse_text_column,
        validate_literals=partial(_validate_zone, 2),
    ),
    "timezone": Function(
        "string",
        "The name of a time zone, such as `Europe/Zurich` or `+02:00`. An unknown name is an error.",
        lambda names: time_zones.encode_zones(names).dictionary_decode(),
        STRING,
        validate_literals=partial(_validate_zone, 0),
    ),
    "In": _ZoneSetter(
        "date, string",
        "The same instant in the time zone.",
        _set_zones,
        TIMESTAMPTZ,
        validate_literals=partial(_validate_zone, 1),
    ),
    "UTC": Function("date", "The same instant in UTC.", _normalize_dates, TIMESTAMPTZ),
    "Location": _DateMethod("date", "The name of the date's time zone.", _get_zone_names, STRING),
    "IsDST": _DateMethod("date", "Whether daylight saving time is in effect.", _is_daylight_saving_time, BOOLEAN),
    "Year": _define_date_part("The year.", pc.year),
    "Month": _define_date_part("The month, from 1.", pc.month, ["", *MONTH_NAMES]),
    "Day": _define_date_part("The day of the month.", pc.day),
    "Hour": _define_date_part("The hour.", pc.hour),
    "Minute": _define_date_part("The minute.", pc.minute),
    "Second": _define_date_part("The second.", pc.second),
    "Nanosecond": _define_date_part("The nanoseconds within the second.", date_formatting.get_nanoseconds),
    "Weekday": _define_date_part(
        "The day of the week, from 0 for Sunday.", date_formatting.get_weekdays, WEEKDAY_NAMES
    ),
    "YearDay": _define_date_part("The day of the year, from 1.", pc.day_of_year),
    **{
        name: _DateMethod("date", f"The {prefix}seconds since 1970.", partial(_count_since_epoch, unit), INTEGER)
        for name, prefix, unit in (
            ("Unix", "", "s"),
            ("UnixMilli", "milli", "ms"),
            ("UnixMicro", "micro", "us"),
            ("UnixNano", "nano", "ns"),
        )
    },
    "Add": _DateMethod(
        "date, duration",
        "The date plus the duration.",
        lambda zones, timestamps, spans: apply_arithmetic("+", timestamps, spans),
        TIMESTAMPTZ,
    ),
    "AddDate": _DateMethod(
        "date, integer, integer, integer",
        "The date plus years, months and days, at the same local time. October 31 plus one month is December 1.",
        _add_calendar_units,
        TIMESTAMPTZ,
    ),
    "Sub": Function("date, date", "The first date minus the second.", partial(apply_arithmetic, "-"), DURATION),
    "Before": Function("date, date", "Whether the first date is earlier.", partial(compare_arrays, "<"), BOOLEAN),
    "After": Function("date, date", "Whether the first date is later.", partial(compare_arrays, ">"), BOOLEAN),
    "Equal": Function("date, date", "Whether the dates are the same instant.", partial(compare_arrays, "=="), BOOLEAN),
    "Compare": _DateMethod(
        "date, date", "-1 if the first date is earlier, 1 if it is later, or 0.", _compare_dates, INTEGER
    ),
    "IsZero": _DateMethod("date", "Whether the date is `0001-01-01 00:00:00` in UTC.", _is_zero_time, BOOLEAN),
    "Truncate": _define_rounding(
        "The date rounded down, or the duration toward zero, to a multiple of the second argument. "
        "A date is measured from the year 1 in UTC, in any time zone.",
        to_nearest=False,
    ),
    "Round": _define_rounding("The same as `Truncate`, but to the nearest multiple.", to_nearest=True),
    "Format": _DateMethod(
        "date, string",
        "The date formatted with a [layout](#layouts).",
        lambda zones, timestamps, layouts: date_formatting.format_dates(timestamps, layouts, zones),
        STRING,
    ),
    "String": _DateMethod(
        "date|duration",
        "The value as Go formats it: `2031-03-01 18:45:00 +0000 UTC` or `1h30m0s`. "
        "After `Month()` or `Weekday()`, the English name.",
        _format_in_go_syntax,
        STRING,
        column_kernel=_get_names,
    ),
}
