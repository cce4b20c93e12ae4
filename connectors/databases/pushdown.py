"""Converts the comparisons of a filter to conditions whose operands are values of the column's own type.

A database then compares two values of one type, so no implicit cast can round, overflow or fail. Each converted
operand is checked with the filter's own comparison function.
"""

import datetime as dt
import math
import re
from collections.abc import Iterator, Sequence
from decimal import ROUND_FLOOR, Context, Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
from msgspec import Struct

from connectors.batch.batch import match_name
from connectors.databases.model import ColumnInfo
from connectors.errors import RunnerError
from connectors.parameterized_text import BoundValue, Identifier, TextParts, UntypedText
from connectors.predicate import Comparison, Predicate
from connectors.types.column import Column

_MAX_OPERAND_COUNT = 500
_MAX_EXACT_FLOAT = 2**53
_MIN_YEAR = 1000  # MySQL does not support earlier dates.
_FLOOR_CONTEXT = Context(prec=100, rounding=ROUND_FLOOR)
_TIMESTAMP_PATTERN = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[-+]\d\d:\d\d)?)?", re.A)


class ColumnCondition(Struct, frozen=True):
    """A comparison that every row which passes the filter satisfies, if text is compared by code point."""

    column: ColumnInfo
    operator: str
    """`<`, `<=`, `>`, `>=` or `IN`."""
    values: tuple[Any, ...]
    """Python values of the column's type. There is exactly one, except for `IN`."""

    def compile_sql(self, column_suffix: str = "") -> TextParts:
        """Return the condition in standard SQL, with `column_suffix`, such as a collation, after the column."""
        parts: list[str | BoundValue | Identifier] = [
            Identifier(self.column.name),
            f"{column_suffix} {self.operator} (",
        ]
        for index, value in enumerate(self.values):
            if index:
                parts.append(", ")
            if isinstance(value, Decimal):  # A driver may send 1E-7, which a database parses as a float.
                type_: Any = self.column.type
                parts += ("CAST(", BoundValue(f"{value:f}"), f" AS DECIMAL({type_.precision}, {type_.scale}))")
            else:
                parts.append(BoundValue(value))
        return (*parts, ")")


def iter_conditions(predicate: Predicate, columns: Sequence[ColumnInfo]) -> Iterator[ColumnCondition]:
    """Yield a condition for each comparison of `predicate` whose operands can be converted to its column's type."""
    columns_by_name = {column.name: column for column in columns}
    for comparison in predicate:
        name = match_name(comparison.column, columns_by_name)
        if name is None or not 0 < len(comparison.operands) <= _MAX_OPERAND_COUNT:
            continue
        try:
            condition = _convert_comparison(comparison, columns_by_name[name])
        except RunnerError, ValueError, ArithmeticError, pa.ArrowException:
            continue  # An operand is outside the column's range, or the filter will report it as an error.
        if condition:
            yield condition


def _convert_comparison(comparison: Comparison, column: ColumnInfo) -> ColumnCondition | None:
    values, is_exact = [], True
    for index, operand in enumerate(comparison.operands):
        if (value := _round_down_operand(operand, column)) is None:
            return None
        arrow_value = Column(pa.array([value.bytes if isinstance(value, UUID) else value], column.type))
        is_exact = bool(comparison.compare(arrow_value, "==", index).true_count)
        if not is_exact and not comparison.compare(arrow_value, "<", index).true_count:
            return None
        values.append(value)
    operator = comparison.operator.upper()
    if not is_exact:  # The operand is between the value and the next value of the column's type.
        operator = {"<": "<=", ">=": ">"}.get(operator, operator)
    return ColumnCondition(column, operator, tuple(values))


def _round_down_operand(operand: Any, column: ColumnInfo) -> Any:
    """Return the greatest value of the column's type that is not above `operand`, or None if that is not supported."""
    type_: Any = column.type
    if type_ == pa.string():
        return str(operand) if isinstance(operand, str) and "\0" not in operand else None
    if type_ == pa.uuid():
        return UUID(str(operand)) if isinstance(operand, str | UUID) else None
    if type_ in (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        return _round_down_timestamp(operand, column)
    if isinstance(operand, UntypedText):
        operand = operand.parse_scalar()
    if isinstance(operand, bool):
        return operand if type_ == pa.bool_() else None
    if not isinstance(operand, int | float | Decimal) or not math.isfinite(operand):
        return None
    if type_ == pa.float64():
        # Databases differ in how they parse subnormal and very large literals.
        is_supported = not isinstance(operand, Decimal) and (operand == 0 or 1e-30 < abs(operand) < _MAX_EXACT_FLOAT)
        return float(operand) if is_supported else None
    if isinstance(operand, float) and abs(operand) >= _MAX_EXACT_FLOAT:
        return None
    if pa.types.is_integer(type_):
        return math.floor(operand)
    if pa.types.is_decimal(type_):
        return Decimal(str(operand)).quantize(Decimal(1).scaleb(-type_.scale), context=_FLOOR_CONTEXT)
    return None


def _round_down_timestamp(operand: Any, column: ColumnInfo) -> dt.date | None:
    """As in a filter, a date is its midnight, and a timestamp without an offset is in UTC."""
    text = operand.isoformat() if isinstance(operand, dt.date) else operand
    if not isinstance(text, str) or not _TIMESTAMP_PATTERN.fullmatch(text):
        return None
    timestamp = dt.datetime.fromisoformat(text)
    timestamp = timestamp.astimezone(dt.UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=dt.UTC)
    if timestamp.year < _MIN_YEAR:
        return None
    if column.type == pa.date32():
        return timestamp.date()
    if column.fraction_digits is not None:
        timestamp -= dt.timedelta(microseconds=timestamp.microsecond % 10 ** (6 - column.fraction_digits))
    return timestamp.replace(tzinfo=None) if column.type == pa.timestamp("us") else timestamp
