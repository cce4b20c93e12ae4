"""Day numbers in the proleptic Gregorian calendar."""

import datetime as dt
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

_MONTHS_PER_CYCLE, _DAYS_PER_CYCLE = 400 * 12, 146_097
_MAX_YEAR = 30_000
"""Arrow's date kernels wrap around after the year 32767."""


@cache
def _build_month_starts() -> pa.Array:
    """Return the days from 1970 to the start of each month in the 400 years from the year 0."""
    epoch = dt.date(2370, 1, 1).toordinal()
    return pa.array(
        dt.date(400 + index // 12, index % 12 + 1, 1).toordinal() - epoch for index in range(_MONTHS_PER_CYCLE)
    )


def count_epoch_days(years: pa.Array, months: pa.Array, days: pa.Array) -> pa.Array:
    """Return the days from 1970 to each date. A month or day beyond its range carries over into the next."""
    month_numbers = pc.add_checked(pc.multiply_checked(years, 12), pc.subtract_checked(months, 1))
    indices = pc.modulo(month_numbers, _MONTHS_PER_CYCLE)
    cycles = pc.divide(pc.subtract_checked(month_numbers, indices), _MONTHS_PER_CYCLE)
    month_starts = pc.add_checked(pc.multiply_checked(cycles, _DAYS_PER_CYCLE), _build_month_starts().take(indices))
    epoch_days = pc.add_checked(month_starts, pc.subtract_checked(days, 1))
    if (pc.max(pc.abs_checked(epoch_days)).as_py() or 0) > _MAX_YEAR * 365:
        raise ValueError(f"the date is about {_MAX_YEAR:,} years or more from 1970")
    return epoch_days
