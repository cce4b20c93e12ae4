"""Compares the integer primary keys of two tables on their servers, which return one bit for each key.

Unlike a hash, a bitmap cannot collide, and it is equal in every dialect.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Self

import pyarrow as pa
from msgspec import Struct

from connectors.databases.model import TableScan
from connectors.parameterized_text import ParameterizedText

if TYPE_CHECKING:
    from connectors.databases.session import Session

_BITMAP_WIDTH = 64
_KEYS_PER_QUERY = 1 << 20
_MAX_KEY = 2**63 - 1


class IntegerKey(Struct, frozen=True):
    """The primary key of `scan`, which is one column of non-negative integers from `min_value` to `max_value`."""

    session: Session
    scan: TableScan
    min_value: int
    max_value: int

    @classmethod
    def from_scan(cls, session: Session, scan: TableScan) -> Self | None:
        """Return None if the table has another kind of key or no rows, or if its dialect has no bitmaps."""
        key_types = [info.type for info in scan.columns if info.name in scan.key]
        if not session.sql.key_bitmap_template or len(key_types) != 1:
            return None
        if key_types[0] is None or not pa.types.is_integer(key_types[0]):
            return None
        column, table = session.sql.quote_name(scan.key[0]), session.sql.format_scan_source(scan)
        with session.connection.translate_errors("read", scan.table):
            if session.reader.has_mistyped_integers(scan, scan.key[0]):
                return None
            ((min_value, max_value),) = session.connection.execute(
                f"SELECT min({column}), (SELECT max({column}) FROM {table}) FROM {table}"
            )
        if type(min_value) is not int or min_value < 0 or max_value > _MAX_KEY:
            return None
        return cls(session, scan, min_value, max_value)

    def read_bitmaps(self, start: int) -> dict[int, int]:
        """Return the bitmaps of `_KEYS_PER_QUERY` values from `start`. Bit `b` of bitmap `i` is key `64 * i + b`."""
        sql, end = self.session.sql, min(start + _KEYS_PER_QUERY - 1, self.max_value)
        if max(start, self.min_value) > end:
            return {}
        column = sql.quote_name(self.scan.key[0])
        select_list = f"{column} >> 6, {sql.key_bitmap_template.replace('{}', column)}"
        clauses = f" WHERE {column} BETWEEN {start} AND {end} GROUP BY 1"
        query = ParameterizedText((*sql.compile_scan(self.scan, select_list).parts, clauses))
        return {index: bitmap % 2**_BITMAP_WIDTH for index, bitmap in self.session.connection.execute(query)}


def compare_integer_keys(
    left: IntegerKey, right: IntegerKey, *, row_count: int, max_difference_count: int
) -> tuple[pa.Array, pa.Array] | None:
    """Return the keys that are only in `left`, and those that are only in `right`.

    Returns None if more than `max_difference_count` keys differ, or if the keys are so sparse that there would be
    more bitmaps than the `row_count` of `left`.
    """
    first_key, last_key = min(left.min_value, right.min_value), max(left.max_value, right.max_value)
    if last_key - first_key > max(_KEYS_PER_QUERY, row_count * _BITMAP_WIDTH):
        return None
    left_keys: list[int] = []
    right_keys: list[int] = []
    with ThreadPoolExecutor(1) as thread:
        for start in range(first_key, last_key + 1, _KEYS_PER_QUERY):
            pending_bitmaps = thread.submit(right.read_bitmaps, start)
            with left.session.connection.translate_errors("read", left.scan.table):
                left_bitmaps = left.read_bitmaps(start)
            with right.session.connection.translate_errors("read", right.scan.table):
                right_bitmaps = pending_bitmaps.result()
            left_keys += _subtract_bitmaps(left_bitmaps, right_bitmaps)
            right_keys += _subtract_bitmaps(right_bitmaps, left_bitmaps)
            if len(left_keys) + len(right_keys) > max_difference_count:
                return None
    return pa.array(left_keys, pa.int64()), pa.array(right_keys, pa.int64())


def _subtract_bitmaps(bitmaps: dict[int, int], other_bitmaps: dict[int, int]) -> Iterator[int]:
    """Yield the keys of `bitmaps` that are not in `other_bitmaps`."""
    for index, bitmap in bitmaps.items():
        remaining_bits = bitmap & ~other_bitmaps.get(index, 0)
        while remaining_bits:
            bit = remaining_bits.bit_length() - 1
            remaining_bits ^= 1 << bit
            yield index * _BITMAP_WIDTH + bit
