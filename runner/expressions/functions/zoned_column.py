"""Carries the time zone of each row's date from one operation of an expression to the next."""

from collections.abc import Sequence

import pyarrow as pa
from msgspec.structs import replace

from connectors.types.column import Column

type Zones = pa.Array | None
"""A dictionary array with the zone name of each row, or None for UTC."""


class _ZonedColumn(Column, frozen=True):
    """UTC timestamps, with the time zone in which the date methods interpret each."""

    zones: pa.Array = None

    def with_values(self, values: pa.Array) -> Column:
        return Column(values)

    def take(self, indices: pa.Array) -> Column:
        return replace(self, values=self.values.take(indices), zones=self.zones.take(indices))


def get_zones(*columns: Column) -> Zones:
    """Return the zones of the first of `columns` that has any."""
    return next((column.zones for column in columns if isinstance(column, _ZonedColumn)), None)


def attach_zones(column: Column, zones: Zones) -> Column:
    """Return `column` in `zones`, if it has timestamps."""
    has_zones = zones is not None and pa.types.is_timestamp(column.values.type)
    return _ZonedColumn(column.values, zones=zones) if has_zones else column


def concatenate_zones(columns: Sequence[Column]) -> Zones:
    if get_zones(*columns) is None:
        return None
    names = [
        pa.repeat("UTC", len(column)) if (zones := get_zones(column)) is None else zones.dictionary_decode()
        for column in columns
    ]
    return pa.concat_arrays(names).dictionary_encode()
