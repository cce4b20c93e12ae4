"""Describes the values that an SQL type can hold, so that two types can be compared."""

import math
import re
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace


class TypeCapacity(Struct, frozen=True):
    kind: str
    """Only types of one kind are comparable."""
    limits: tuple[float, ...] = ()
    """A greater limit admits more values. For a number: the negated minimum, the maximum and the scale."""
    labels: tuple[str, ...] = ()
    """The values of an enum, in order."""

    def contains(self, other: TypeCapacity) -> bool:
        """Return whether this type holds every value of `other` unchanged."""
        if self.kind != other.kind:
            return False
        if self.labels:
            return bool(other.labels) and tuple(filter(set(other.labels).__contains__, self.labels)) == other.labels
        return all(limit >= other_limit for limit, other_limit in zip(self.limits, other.limits, strict=False))


def describe_integer(bit_count: int, *, is_signed: bool = True) -> TypeCapacity:
    negative_count = 1 << (bit_count - 1) if is_signed else 0
    return TypeCapacity("number", (negative_count, (1 << bit_count) - 1 - negative_count, 0))


def describe_decimal(precision: int, scale: int = 0) -> TypeCapacity:
    max_integer = 10 ** (precision - scale) - 1
    return TypeCapacity("number", (max_integer, max_integer, scale))


def describe_enum(labels: tuple[str, ...], kind: str = "text") -> TypeCapacity:
    return TypeCapacity(kind, (max(map(len, labels)),), labels)


ANY_NUMBER = TypeCapacity("number", (math.inf, math.inf, math.inf))
ANY_TEXT = TypeCapacity("text", (math.inf,))
FLOAT32, FLOAT64 = TypeCapacity("float", (32,)), TypeCapacity("float", (64,))


def parse_capacity(sql_type: str, capacities: Mapping[str, TypeCapacity]) -> TypeCapacity:
    """Describe `sql_type`. `capacities` describes types without their arguments, by lower-case name.

    An argument replaces the first limit. A type that is not in `capacities` is comparable only with itself.
    """
    if sql_type.endswith("[]"):
        item = parse_capacity(sql_type.removesuffix("[]"), capacities)
        return replace(item, kind=f"{item.kind}[]")
    if enum := re.fullmatch(r"(?is)(enum|set)\((.*)\)", sql_type):
        labels = tuple(label.replace("''", "'") for label in re.findall(r"'((?:[^']|'')*)'", enum[2]))
        return describe_enum(labels, "set" if enum[1].lower() == "set" else "text")
    match = re.fullmatch(r"([\w ]+?)(?:\((\d+(?:, ?\d+)?)\))?( [\w ]+)?", sql_type.lower())
    name = match[1] + (match[3] or "") if match else ""
    if not match or name not in capacities:
        return TypeCapacity(sql_type.lower())
    capacity, arguments = capacities[name], list(map(int, re.findall(r"\d+", match[2] or "")))
    if arguments and capacity == ANY_NUMBER:
        return describe_decimal(*arguments)
    if not arguments or not capacity.limits or capacity.kind in ("number", "float"):  # The argument is a display width.
        return capacity
    return replace(capacity, limits=(arguments[0], *capacity.limits[1:]))
