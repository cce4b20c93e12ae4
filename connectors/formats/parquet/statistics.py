"""Tests the min/max statistics of Parquet row groups against a predicate. A row group matches unless proven not to."""

import json
import sys
from decimal import Decimal
from typing import Any

import pyarrow as pa
from msgspec import Struct

from connectors.batch.batch import match_name
from connectors.batch.projection import Projection
from connectors.formats.arrow_batches import BatchBuilder
from connectors.formats.parquet.footer import has_type_defined_order
from connectors.predicate import Comparison, Predicate
from connectors.types.column import Column

_TIME_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}
_STRING_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_INTEGER_PHYSICAL_TYPES = ("INT32", "INT64")
_MAX_OPERANDS_FOR_SMALL_GROUP = 16
_ROWS_PER_OPERAND = 1000
"""Testing one operand takes about as long as reading this many rows."""


class StatisticsCondition(Struct, frozen=True):
    """A comparison on a top-level column whose statistics are ordered as the filter orders its values."""

    comparison: Comparison
    leaf_index: int
    value_type: pa.DataType

    def can_match(self, row_group: Any) -> bool:
        """Return False only if no row of `row_group`, a `RowGroupMetaData`, satisfies the comparison."""
        if len(self.comparison.operands) > max(_MAX_OPERANDS_FOR_SMALL_GROUP, row_group.num_rows // _ROWS_PER_OPERAND):
            return True
        statistics = row_group.column(self.leaf_index).statistics
        if statistics is None:
            return True
        if not statistics.has_min_max:
            is_all_null = statistics.has_null_count and statistics.null_count == row_group.num_rows
            return not is_all_null or self.comparison.can_match_value(Column(pa.nulls(1, self.value_type)))
        try:
            minimum, maximum = self._decode_bound(statistics.min_raw), self._decode_bound(statistics.max_raw)
            if not minimum <= maximum:  # A NaN, or a writer that used the wrong order.
                return True
            if isinstance(maximum, str):  # It then bounds the values even if the writer truncated it without rounding.
                maximum += chr(sys.maxunicode)
            bounds = [Column(pa.array([bound], self.value_type)) for bound in (minimum, maximum)]
        except ValueError, OverflowError:  # A bound that is truncated within a character, or outside its type.
            return True
        return self.comparison.can_match_range(*bounds)

    def _decode_bound(self, raw_value: Any) -> Any:
        if pa.types.is_unsigned_integer(self.value_type):  # The physical types are signed.
            return raw_value % 2 ** max(32, self.value_type.bit_width)
        if pa.types.is_decimal(self.value_type):
            unscaled = int.from_bytes(raw_value, signed=True) if isinstance(raw_value, bytes) else raw_value
            return Decimal(f"{unscaled}E{-self.value_type.scale}")
        return raw_value.decode() if isinstance(raw_value, bytes) else raw_value


def bind_predicate(parquet: Any, predicate: Predicate) -> list[StatisticsCondition]:
    """Return a condition for each comparison of `predicate` that the statistics of `parquet` can decide."""
    if not predicate:
        return []
    schema = parquet.schema_arrow
    header = BatchBuilder(schema, parquet.metadata.num_rows, Projection()).header
    leaves = list(parquet.schema)
    top_level_indices = {leaf.name: index for index, leaf in enumerate(leaves) if leaf.path == leaf.name}
    conditions = []
    for comparison in predicate:
        name = match_name(comparison.column, header)
        if name not in top_level_indices or header.count(name) > 1:
            continue
        leaf_index = top_level_indices[name]
        value_type = _find_comparable_type(schema.field(name).type, leaves[leaf_index])
        if value_type is None:
            continue
        # Compared with another type, strings are parsed, and so lose their byte order.
        if value_type == pa.string() and not all(isinstance(operand, str) for operand in comparison.operands):
            continue
        # Without a declared order, the statistics are legacy ones, which compare bytes and integers as signed.
        needs_order = "BYTE_ARRAY" in leaves[leaf_index].physical_type or pa.types.is_unsigned_integer(value_type)
        if not needs_order or has_type_defined_order(parquet.metadata):
            conditions.append(StatisticsCondition(comparison, leaf_index, value_type))
    return conditions


def _find_comparable_type(arrow_type: pa.DataType, leaf: Any) -> pa.DataType | None:
    """Return the type in which to compare the statistics of the column `leaf`, or None if they are not usable."""
    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    if arrow_type in _STRING_TYPES:
        return pa.string()
    if pa.types.is_decimal(arrow_type) or arrow_type in (pa.float32(), pa.float64()):
        return arrow_type
    if leaf.physical_type not in _INTEGER_PHYSICAL_TYPES:  # In particular INT96, whose order is undefined.
        return None
    if pa.types.is_timestamp(arrow_type) or pa.types.is_time(arrow_type):
        stored_unit = _TIME_UNITS.get(json.loads(leaf.logical_type.to_json()).get("timeUnit"))
        return arrow_type if arrow_type.unit == stored_unit else None
    return arrow_type if pa.types.is_integer(arrow_type) or pa.types.is_date32(arrow_type) else None
