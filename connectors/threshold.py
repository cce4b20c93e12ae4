"""A limit on a number of rows."""

from decimal import Decimal

from msgspec import Struct


class Threshold(Struct, frozen=True):
    """An absolute count, or a percentage of a total."""

    value: Decimal
    is_percentage: bool

    def to_count(self, total_count: int) -> Decimal:
        return self.value * total_count / 100 if self.is_percentage else self.value

    def __str__(self) -> str:
        return f"{self.value}%" if self.is_percentage else str(self.value)
