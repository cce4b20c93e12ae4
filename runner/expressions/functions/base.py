"""The definition of a built-in function: its parameters, the coercion of its arguments, and its kernel."""

from collections.abc import Callable, Sequence

import pyarrow as pa
from msgspec import Struct

from connectors.types.column import Column
from runner.expressions.coercion import OperandTypeError, coerce_text, dispatch_by_kind, get_kind

STRING, INTEGER, DOUBLE, BOOLEAN = pa.string(), pa.int64(), pa.float64(), pa.bool_()
DURATION = pa.duration("us")
STRING_LIST = pa.list_(STRING)

_PARAMETER_TYPES = {
    "date": pa.timestamp("us"),
    "array": pa.json_(),
    "object": pa.json_(),
    "integer": INTEGER,
    "string|number": INTEGER,
    "string|number|duration": INTEGER,
    "date|duration": pa.timestamp("us"),
    "duration": DURATION,
}
"""The type to coerce text to, for each kind of parameter other than a string."""


class Function(Struct, frozen=True):
    signature: str
    """The kinds of the parameters. `a|b` accepts either kind, `a?` is optional, and `a...` takes zero or more."""
    doc: str
    kernel: Callable[..., pa.Array] | None = None
    """Takes one typed array for each argument."""
    result_type: pa.DataType | None = None
    """None if the type depends on the arguments."""
    keeps_text: bool = False
    """Whether an `any` parameter takes a CSV value as a string."""
    column_kernel: Callable[[Sequence[Column]], Column | None] | None = None
    """Takes the arguments before any coercion, nil included. If it returns None, `kernel` is used."""
    validate_literals: Callable[..., object] | None = None
    """Takes the value of each literal argument, and None for any other. Raises `ValueError` if the call cannot work."""

    def get_parameter(self, index: int) -> str:
        """Return the kinds that the argument at `index` may have."""
        parameters = self.signature.split(", ")
        return parameters[min(index, len(parameters) - 1)].rstrip("?.")

    def accepts_argument_count(self, argument_count: int) -> bool:
        parameters = self.signature.split(", ")
        required_count = sum(not parameter.endswith(("?", "...")) for parameter in parameters)
        return required_count <= argument_count and (argument_count <= len(parameters) or "..." in self.signature)

    def needs_inferred_type(self, index: int) -> bool:
        """Return whether text in the argument at `index` must be cast to the type inferred from its entire column."""
        return self.get_parameter(index) in ("number", "any") and not self.keeps_text

    def apply(self, operation: str, args: Sequence[Column]) -> Column:
        """Evaluate the function on `args`, of any encoding. An error names `operation`."""
        if self.column_kernel and (result := self.column_kernel(args)) is not None:
            return result
        operands = [
            coerce_text(_PARAMETER_TYPES.get(self.get_parameter(index), STRING), column)
            for index, column in enumerate(args)
        ]
        return dispatch_by_kind(operation, self, operands, self.result_type)

    def __call__(self, *operands: pa.Array) -> pa.Array:
        assert self.kernel is not None
        return self.kernel(*(self._validate_operand(index, values) for index, values in enumerate(operands)))

    def _validate_operand(self, index: int, values: pa.Array) -> pa.Array:
        """Return `values`, as BIGINT for an integer parameter. Raise `OperandTypeError` if they have another kind."""
        kinds = self.get_parameter(index).split("|")
        # A JSON integer of 19 digits is a decimal.
        is_integer = pa.types.is_integer(values.type) or (pa.types.is_decimal(values.type) and not values.type.scale)
        if "integer" in kinds and is_integer:
            return values.cast(INTEGER)
        if "any" not in kinds and get_kind(values.type) not in kinds:
            raise OperandTypeError(f"Expected ({self.signature}).")
        return values
