"""The text of a query or an expression, with its values stored separately so that they are never parsed as code."""

import json
import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

_COMPARISON_BEFORE_OPERAND = re.compile(r"(?i)([<>]=|(?<![-<>#@=])[<>]|\bbetween(\s+\S+\s+and)?)[\s(]*\Z")
_COMPARISON_AFTER_OPERAND = re.compile(r"[\s)]*[<>](?![<>@])")
"""These match an ordering comparison, in which a database would silently compare or round a string operand."""
_TRAILING_IN_OPERATOR = re.compile(r"(?i)\b(?P<negation>not\s+)?in\s*(?P<parenthesis>\()?\s*$")


class UntypedText(str):
    """A string that is also a valid number or boolean, from a param without a default or an environment variable.

    The context in which it is used determines its type.
    """

    @staticmethod
    def from_text(text: str) -> str:
        is_scalar = re.fullmatch(r"true|false|-?(0|[1-9][0-9]{0,18})(\.[0-9]{1,18})?", text)
        return UntypedText(text) if is_scalar else text

    def parse_scalar(self) -> bool | int | float:
        value: bool | int | float = json.loads(self)
        return value


class BoundValue(Struct, frozen=True):
    value: Any


class Identifier(Struct, frozen=True):
    name: str


type TextParts = tuple[str | BoundValue | Identifier, ...]


class ParameterizedText(Struct, frozen=True):
    parts: TextParts

    def render_sql(
        self,
        render_value: Callable[[Any], str],
        quote: Callable[[str], str],
        escape: Callable[[str], str] = str,
        *,
        empty_list_as_array: bool = False,
        convert_untyped: Callable[[UntypedText], Any] = str,
    ) -> str:
        """Render one SQL statement. `render_value` returns the SQL for a value, and a list becomes `(a, b)`.

        An empty list becomes an empty subquery. Set `empty_list_as_array` for a dialect that would give that subquery
        a string type, and that supports `= ANY('{}')`.
        """
        text = ""
        for part, next_part in zip(self.parts, (*self.parts[1:], ""), strict=False):
            if isinstance(part, str):
                text += escape(part)
            elif isinstance(part, Identifier):
                text += quote(part.name)
            elif empty_list_as_array and part.value in ([], ()) and (match := _TRAILING_IN_OPERATOR.search(text)):
                operator = "<> ALL" if match["negation"] else "= ANY"
                operand = "('{}'" if match["parenthesis"] else "('{}')"
                text = f"{text[: match.start()]} {operator}{operand}"
            elif isinstance(part.value, list | tuple):
                values = (convert_untyped(item) if isinstance(item, UntypedText) else item for item in part.value)
                items = ", ".join(map(render_value, values)) or "SELECT NULL WHERE 1 = 0"
                text += items if text.rstrip().endswith(("(", "[")) else f"({items})"
            elif isinstance(part.value, UntypedText):
                is_ordered = _is_ordering_operand(text, next_part if isinstance(next_part, str) else "")
                text += render_value(part.value.parse_scalar() if is_ordered else convert_untyped(part.value))
            else:
                text += render_value(part.value)
        return strip_trailing_semicolon(text).strip()

    def render_with_placeholders(
        self,
        placeholder_format: str,
        quote: Callable[[str], str],
        escape: Callable[[str], str] = str,
        *,
        convert_untyped: Callable[[UntypedText], Any] = str,
    ) -> tuple[str, dict[str, Any]]:
        """Return the SQL with a named placeholder, such as `:{}`, for each value, and the values by name."""
        values: dict[str, Any] = {}

        def bind_value(value: Any) -> str:
            values[name := f"runner_{len(values)}"] = value
            return f" {placeholder_format.format(name)} "

        return self.render_sql(bind_value, quote, escape, convert_untyped=convert_untyped), values

    @property
    def text(self) -> str:
        """The text with `?` in place of each value."""
        return "".join(map(_format_part, self.parts))


def _format_part(part: str | BoundValue | Identifier) -> str:
    if isinstance(part, BoundValue):
        return "?"
    return quote_identifier(part.name) if isinstance(part, Identifier) else part


def _is_ordering_operand(preceding_sql: str, following_sql: str) -> bool:
    return bool(_COMPARISON_BEFORE_OPERAND.search(preceding_sql) or _COMPARISON_AFTER_OPERAND.match(following_sql))


def strip_trailing_semicolon(sql: str) -> str:
    """Remove the final semicolon of `sql`, so that it can be used as a subquery."""
    return re.sub(r";(?:\s|--[^\n']*)*\Z", "", sql)


def quote_identifier(name: str) -> str:
    """Quote `name` as an identifier of standard SQL."""
    return '"' + name.replace('"', '""') + '"'
