"""Pydantic field types that several actions share."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any

import pyarrow as pa
from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, WithJsonSchema

from connectors.errors import RunnerError
from connectors.parameterized_text import ParameterizedText
from connectors.threshold import Threshold
from connectors.types.type_names import parse_type
from runner.expressions import analyzer

_STRING_SCHEMA = WithJsonSchema({"type": "string"})
_SCALAR_SCHEMA = {"type": ["string", "number", "boolean"]}


class ConfigError(RunnerError, ValueError):
    """An error in a validator. It is a `ValueError`, so that pydantic collects it with the other errors."""


def create_validator(parse_value: Callable[[Any, Any], Any]) -> PlainValidator:
    """Create a validator from `parse_value`, which takes a value and the context, and may raise `RunnerError`."""

    def validate_value(value: Any, info: ValidationInfo) -> Any:
        try:
            return parse_value(value, info.context)
        except RunnerError as error:
            raise ConfigError(error.message) from None

    return PlainValidator(validate_value)


def require_string(value: Any) -> str:
    if not isinstance(value, str):
        raise RunnerError("this must be a string. If it starts with [ or {, put it in quotes.")
    return value


def to_parameterized_text(value: Any) -> ParameterizedText:
    return value if isinstance(value, ParameterizedText) else ParameterizedText((require_string(value),))


def _wrap_scalar_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _parse_threshold(value: Any, context: Any) -> Threshold:
    match = re.fullmatch(r"(?P<count>\d+)|(?P<percentage>\d+(?:\.\d+)?) ?%", str(value))
    if not match or Decimal(match["percentage"] or 0) > 100:
        raise RunnerError('this must be a count such as 10, or a percentage such as "1%".')
    return Threshold(Decimal(match["count"] or match["percentage"]), is_percentage=bool(match["percentage"]))


Name = Annotated[str, Field(min_length=1)]
Names = Annotated[
    list[str],
    BeforeValidator(_wrap_scalar_in_list),
    Field(min_length=1),
    WithJsonSchema(
        {"anyOf": [_SCALAR_SCHEMA, {"type": "array", "items": {"type": [*_SCALAR_SCHEMA["type"], "null"]}}]}
    ),
]
PositiveCount = Annotated[int, Field(gt=0)]
CountOrPercentage = Annotated[
    Threshold, create_validator(_parse_threshold), WithJsonSchema({"type": ["integer", "string"]})
]
ColumnType = Annotated[
    pa.DataType, create_validator(lambda value, context: parse_type(require_string(value))), _STRING_SCHEMA
]
Query = Annotated[
    ParameterizedText, create_validator(lambda value, context: to_parameterized_text(value)), _STRING_SCHEMA
]
Expression = Annotated[
    analyzer.Expression,
    create_validator(lambda value, context: analyzer.compile_expression(to_parameterized_text(value), context["now"])),
    WithJsonSchema(_SCALAR_SCHEMA),
]
