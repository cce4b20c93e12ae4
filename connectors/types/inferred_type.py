"""The type inferred from some values of a column, and how two such types are merged."""

from collections.abc import Mapping

import pyarrow as pa
from msgspec import Struct, field
from msgspec.structs import replace

from connectors.errors import InvalidValueError
from connectors.limits import MAX_STRUCT_FIELDS
from connectors.types.type_names import format_type

_ARROW_TYPES = {
    "null": pa.string(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "string": pa.string(),
    "json": pa.json_(),
}


class NumberStatistics(Struct, frozen=True):
    """The digit counts of a set of numbers, and the types that represent them all exactly."""

    integer_digits: int
    scale: int
    fits_bigint: bool
    fits_double: bool
    all_have_point: bool = False
    """Whether every number is written with a decimal point."""
    has_zero_fraction: bool = False
    """Whether some number is written like 2.0."""

    def __or__(self, other: NumberStatistics) -> NumberStatistics:
        return NumberStatistics(
            integer_digits=max(self.integer_digits, other.integer_digits),
            scale=max(self.scale, other.scale),
            fits_bigint=self.fits_bigint and other.fits_bigint,
            fits_double=self.fits_double and other.fits_double,
            all_have_point=self.all_have_point and other.all_have_point,
            has_zero_fraction=self.has_zero_fraction or other.has_zero_fraction,
        )

    @property
    def type(self) -> pa.DataType | None:
        if self.fits_bigint:
            return pa.int64()
        if self.fits_double and (self.scale or self.integer_digits > 38):
            return pa.float64()
        return pa.decimal128(38, self.scale) if self.integer_digits + self.scale <= 38 else None


class InferredType(Struct, frozen=True):
    kind: str = "null"
    """null, boolean, number, date, timestamp, zoned, string, json, array, object, or typed."""
    is_text: bool = False
    """Whether it was inferred from untyped text, where mixed kinds fall back to VARCHAR instead of JSON."""
    digits: NumberStatistics = NumberStatistics(integer_digits=0, scale=0, fits_bigint=True, fits_double=True)
    has_nanoseconds: bool = False
    children: Mapping[str, InferredType] = field(default_factory=dict)
    arrow_type: pa.DataType | None = None
    has_null: bool = False
    """For a key of JSON objects: whether some object has it with the value null."""
    has_absent: bool = False
    """For a key of JSON objects: whether some object lacks it."""

    @property
    def type(self) -> pa.DataType:
        fallback_type = pa.string() if self.is_text else pa.json_()
        if self.kind == "number":
            return self.digits.type or fallback_type
        if self.kind in ("timestamp", "zoned"):
            return pa.timestamp("ns" if self.has_nanoseconds else "us", "UTC" if self.kind == "zoned" else None)
        if self.kind == "array":
            return pa.list_(self.children[""].type)
        if self.kind == "object":
            fields = {name: child.type for name, child in self.children.items()}
            return pa.struct(fields) if fields else fallback_type
        return _ARROW_TYPES.get(self.kind, self.arrow_type)

    @property
    def is_irregular(self) -> bool:
        """Whether a cast pads the JSON, with a null for an absent key or a fraction for an integer."""
        return (
            self.has_absent or self.has_padded_integers or any(child.is_irregular for child in self.children.values())
        )

    @property
    def is_ambiguous(self) -> bool:
        """Whether such padding cannot be distinguished from values in the input."""
        return (
            (self.has_absent and self.has_null)
            or (self.has_padded_integers and self.digits.has_zero_fraction)
            or any(child.is_ambiguous for child in self.children.values())
        )

    @property
    def has_padded_integers(self) -> bool:
        return self.kind == "number" and bool(self.digits.scale) and not self.digits.all_have_point

    def __or__(self, other: InferredType) -> InferredType:
        has_null, has_absent = self.has_null or other.has_null, self.has_absent or other.has_absent
        return replace(self._merge_types(other), has_null=has_null, has_absent=has_absent)

    def _merge_types(self, other: InferredType) -> InferredType:
        if "null" in (self.kind, other.kind):
            return self if other.kind == "null" else other
        kinds = {self.kind, other.kind}
        if "typed" in kinds:
            return InferredType("typed", arrow_type=unify_types(self.type, other.type))
        is_text = self.is_text or other.is_text
        children = {
            name: self.children.get(name, _ABSENT) | other.children.get(name, _ABSENT)
            for name in {**self.children, **other.children}
        }
        if (len(kinds) > 1 and kinds != {"date", "timestamp"}) or len(children) > MAX_STRUCT_FIELDS:
            return InferredType("string" if is_text else "json", is_text)
        return replace(
            self,
            kind="timestamp" if len(kinds) > 1 else self.kind,
            is_text=is_text,
            digits=self.digits | other.digits,
            children=children,
            has_nanoseconds=self.has_nanoseconds or other.has_nanoseconds,
        )


_ABSENT = InferredType(has_absent=True)


def unify_types(left: pa.DataType, right: pa.DataType) -> pa.DataType:
    """Return the common type of `left` and `right`, or raise `InvalidValueError` if there is none.

    An exact cast to that type can still fail for individual values.
    """
    if left == right:
        return left
    left, right = (type_.value_type if pa.types.is_dictionary(type_) else type_ for type_ in (left, right))
    try:
        merged = pa.unify_schemas([pa.schema({"": left}), pa.schema({"": right})], promote_options="permissive")[0].type
    except pa.ArrowTypeError, pa.ArrowInvalid:
        merged = None
    if merged is None or (pa.types.is_binary(merged) and pa.string() in (left, right)):
        raise create_mixed_types_error(format_type(left), format_type(right))
    if pa.types.is_floating(merged):
        return next(filter(pa.types.is_decimal, (left, right)), pa.float64())
    return merged


def create_mixed_types_error(left: str, right: str) -> InvalidValueError:
    return InvalidValueError(
        f"it contains both {left} and {right} values. "
        'Convert it to one type, with "columns" on a file source or CAST in a query.'
    )
