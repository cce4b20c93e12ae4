"""The conditions of a filter that a source may use to skip rows."""

from collections.abc import Callable
from typing import Any, Literal

import pyarrow as pa
from msgspec import Struct

from connectors.errors import RunnerError, truncate_value
from connectors.types.column import Column


class Comparison(Struct, frozen=True):
    """A condition on one column that every row which passes a filter satisfies. A null value never satisfies it."""

    column: str
    """As the workflow spells it, which may differ from the source's name by letter case."""
    operator: Literal["<", "<=", ">", ">=", "in"]
    operands: tuple[Any, ...]
    """Python constants, none of them None. There is exactly one, except for `in`, which also stands for `==`."""
    compare: Callable[[Column, str, int], pa.Array]
    """Applies an ordering operator or `==` to a column and the operand at an index, as the filter does. Picklable."""

    def can_match_value(self, value: Column) -> bool:
        """Return False only if the filter drops every row that has the one value in `value`."""
        operator = "==" if self.operator == "in" else self.operator
        return any(self._can_be_true(value, operator, index) for index in range(len(self.operands)))

    def can_match_range(self, minimum: Column, maximum: Column) -> bool:
        """Return False only if the filter drops every value from `minimum` to `maximum`, which have one row each."""
        if self.operator != "in":
            return self._can_be_true(minimum if self.operator in ("<", "<=") else maximum, self.operator, 0)
        return any(
            self._can_be_true(minimum, "<=", index) and self._can_be_true(maximum, ">=", index)
            for index in range(len(self.operands))
        )

    def _can_be_true(self, value: Column, operator: str, index: int) -> bool:
        try:
            return bool(self.compare(value, operator, index).true_count)
        except RunnerError:  # The rows must be read, so that the filter reports the error with its location.
            return True

    def __str__(self) -> str:
        operands = ", ".join(map(truncate_value, self.operands))
        return (
            f"{self.column} in [{operands}]" if self.operator == "in" else f"{self.column} {self.operator} {operands}"
        )


type Predicate = tuple[Comparison, ...]
"""A conjunction."""
