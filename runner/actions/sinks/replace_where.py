"""The expression that selects the rows that a database sink replaces."""

import datetime as dt
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Annotated, Any

import msgspec
import pyarrow as pa
from msgspec.structs import replace
from pydantic import WithJsonSchema

from connectors.batch.batch import Batch, match_name
from connectors.databases.row_filter import RowFilter
from connectors.errors import RunnerError, suggest_name
from connectors.parameterized_text import BoundValue, Identifier, ParameterizedText, UntypedText
from connectors.predicate import Predicate
from runner.actions.config_types import create_validator, to_parameterized_text
from runner.engine.operators.type_inference import infer_only_columns
from runner.engine.spill.statistics import SchemaStatistics, compute_statistics
from runner.expressions.analyzer import compile_expression
from runner.expressions.evaluator import evaluate_predicate
from runner.expressions.predicates import extract_comparisons

_TAGGED_TYPES: dict[str, type] = {
    "timestamp": dt.datetime,  # It precedes its base class.
    "date": dt.date,
    "decimal": Decimal,
    "bytes": bytes,
}


class ExpressionFilter(RowFilter):
    def __init__(self, text: ParameterizedText, now: dt.datetime) -> None:
        self.text, self._now = text, now
        self._expression = compile_expression(text, now)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExpressionFilter) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash(self.text.text)

    def select_columns(self, names: Sequence[str]) -> list[str]:
        for name in (path[0] or "" for path in self._expression.field_paths):
            if match_name(name, names) is None:
                raise RunnerError(
                    f'the table has no column "{name}".{suggest_name(name, names)}', config_path=("replace_where",)
                )
        return self._expression.projection.select_columns(names)

    def extract_comparisons(self) -> Predicate:
        return extract_comparisons(self._expression)

    def match_rows(self, read_batches: Callable[[], Iterator[Batch]]) -> Iterator[tuple[Batch, pa.Array]]:
        types = self._infer_types(read_batches) if self._expression.inferred_columns else {}
        for batch in filter(len, read_batches()):
            columns = batch.map_columns(lambda name, column: replace(column, inferred_type=types.get(name)))
            annotated = replace(batch, columns=columns)
            yield (
                batch,
                annotated.apply_with_error_location(lambda rows: evaluate_predicate(self._expression.tree, rows)),
            )

    def _infer_types(self, read_batches: Callable[[], Iterator[Batch]]) -> dict[str, pa.DataType | None]:
        """As for a filter, some operations need the type that is inferred from all values of a text column."""
        options = infer_only_columns(self._expression.inferred_columns)
        return SchemaStatistics.merge_all(compute_statistics(batch, options)[0] for batch in read_batches()).types

    def to_json(self) -> Any:
        return {"parts": list(map(_encode_value, self.text.parts)), "now": self._now.isoformat()}

    @staticmethod
    def from_json(saved: Any) -> ExpressionFilter:
        text = ParameterizedText(tuple(map(_decode_value, saved["parts"])))
        return ExpressionFilter(text, dt.datetime.fromisoformat(saved["now"]))


ReplaceWhere = Annotated[
    ExpressionFilter,
    create_validator(lambda value, context: ExpressionFilter(to_parameterized_text(value), context["now"])),
    WithJsonSchema({"type": "string"}),
]


def _encode_value(value: Any) -> Any:
    """Return `value` as JSON. A type that JSON lacks becomes a tag and its content, and the tags are persisted."""
    match value:
        case BoundValue():
            return ["value", _encode_value(value.value)]
        case Identifier():
            return ["identifier", value.name]
        case UntypedText():
            return ["untyped", str(value)]
        case float():
            return ["float", repr(value)]
        case list() | tuple():
            return ["list", list(map(_encode_value, value))]
    tag = next((tag for tag, type_ in _TAGGED_TYPES.items() if isinstance(value, type_)), None)
    return [tag, msgspec.to_builtins(value)] if tag else value


def _decode_value(saved: Any) -> Any:
    match saved:
        case ["value", value]:
            return BoundValue(_decode_value(value))
        case ["identifier", name]:
            return Identifier(name)
        case ["untyped", text]:
            return UntypedText(text)
        case ["float", text]:
            return float(text)
        case ["list", items]:
            return list(map(_decode_value, items))
        case [tag, content]:
            return msgspec.convert(content, _TAGGED_TYPES[tag])
    return saved
