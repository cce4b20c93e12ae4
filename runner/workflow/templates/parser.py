"""Parses the `<< ... >>` templates in the values of a workflow, and renders them."""

import datetime as dt
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from connectors.errors import ConfigPath, RunnerError
from connectors.parameterized_text import BoundValue, Identifier, ParameterizedText, UntypedText
from runner.workflow.templates.views import PerMemberValues, UnresolvedValueError

if TYPE_CHECKING:
    from runner.workflow.templates.sandbox import TemplateExpression

_TEMPLATE = re.compile(r"""<<((?:"[^"]*"|'[^']*'|[^"'])*?)>>""", re.S)
_QUOTED_OR_COMMENT = {
    "query": re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|(?P<comment>--[^\n]*|/\*.*?\*/)""", re.S),
    "expression": re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|(?P<comment>//[^\n]*|/\*.*?\*/)""", re.S),
}


class Template(Struct, frozen=True):
    """A string that contains at least one `<< ... >>` expression."""

    text: str
    segments: Sequence[str | TemplateExpression]
    """The literal text and the expressions, in order. Empty if `text` failed to parse."""
    is_parameterized: bool
    """Whether `text` is a query or an expression, whose values are bound instead of interpolated."""
    config_path: ConfigPath

    @property
    def expressions(self) -> list[TemplateExpression]:
        return [segment for segment in self.segments if not isinstance(segment, str)]

    def render_value(self, variables: Mapping[str, Any]) -> Any:
        """Render the template. The result is a `PerMemberValues` if any expression evaluates to one.

        Raises `UnresolvedValueError` if an expression needs a value that is not available yet.
        """
        try:
            values = [
                segment if isinstance(segment, str) else BoundValue(segment.evaluate_expression(variables))
                for segment in self.segments
            ]
            member_values = {
                index: value.value
                for index, value in enumerate(values)
                if isinstance(value, BoundValue) and isinstance(value.value, PerMemberValues)
            }
            if not member_values:
                return self._join_segments(values)
            return self._join_segments_per_member(values, member_values)
        except RunnerError as error:
            error.config_path = self.config_path
            raise

    def _join_segments_per_member(
        self, values: list[str | BoundValue], member_values: Mapping[int, PerMemberValues]
    ) -> PerMemberValues:
        """Join `values` once per member. `member_values` maps an index of `values` to its value for each member."""
        reference, *others = member_values.values()
        for other_values in others:
            reference.validate_same_members(other_values.keys())
        results = {}
        for member_key in reference:
            for index, values_by_member in member_values.items():
                values[index] = BoundValue(values_by_member[member_key])
            results[member_key] = self._join_segments(values)
        return PerMemberValues(results)

    def _join_segments(self, values: Sequence[str | BoundValue]) -> Any:
        if self.is_parameterized:
            return ParameterizedText(tuple(map(_unwrap_identifier, values)))
        match values:
            case [BoundValue(value)] if not isinstance(value, dt.date | Identifier):
                return map_leaves(value, str, UntypedText)  # A single expression keeps the type of its value.
        return "".join(value if isinstance(value, str) else self._format_value(value.value) for value in values)

    def _format_value(self, value: Any) -> str:
        if isinstance(value, dt.datetime):
            return value.isoformat(timespec="seconds")
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, str | int | float | dt.date):
            return str(value)
        if isinstance(value, Identifier):
            raise RunnerError(f'"{self.text}" uses "| identifier", which is valid only in a query or an expression.')
        description = "null" if value is None else "a non-scalar value"
        raise RunnerError(
            f'"{self.text}" evaluates to {description}, which cannot be part of a string. '
            'Select one value, or use "| join".'
        )

    def create_placeholder(self) -> Any:
        """Return a value to validate before the template can be rendered.

        A parameterized template gets dummy values, so that the syntax of the text around them can be checked.
        """
        if not self.is_parameterized:
            return self
        parts: list[str | BoundValue | Identifier] = []
        for segment in self.segments:
            if isinstance(segment, str):
                parts.append(segment)
            else:
                parts.append(Identifier("name") if segment.is_identifier else BoundValue(None))
        return ParameterizedText(tuple(parts))


def _unwrap_identifier(value: str | BoundValue) -> str | BoundValue | Identifier:
    if isinstance(value, BoundValue) and isinstance(value.value, Identifier):
        return value.value
    return value


def parse_templates(
    value: Any,
    names: Mapping[str, Collection[str]],
    report_error: Callable[[RunnerError], None],
    parameterized_keys: Collection[str] = (),
    config_path: ConfigPath = (),
) -> Any:
    """Return the tree `value` with a `Template` in place of each string that contains one.

    `names` lists the valid names under `params`, `outputs` and `datasets`. A string below one of
    `parameterized_keys` is a query or an expression.
    """
    if isinstance(value, dict):
        parsed_items = {}
        for key, item in value.items():
            item_path = (*config_path, key)
            parsed_key = parse_templates(key, names, report_error, (), item_path)
            parsed_items[parsed_key] = parse_templates(item, names, report_error, parameterized_keys, item_path)
        return parsed_items
    if isinstance(value, list):
        return [
            parse_templates(item, names, report_error, parameterized_keys, (*config_path, index))
            for index, item in enumerate(value)
        ]
    if not isinstance(value, str) or "<<" not in value:
        return value
    language = _detect_language(config_path, parameterized_keys)
    try:
        segments = _parse_segments(value, language, names)
    except RunnerError as error:
        error.config_path = config_path
        report_error(error)
        return Template(value, segments=(), is_parameterized=False, config_path=config_path)
    if all(isinstance(segment, str) for segment in segments):
        return value
    return Template(value, tuple(segments), is_parameterized=bool(language), config_path=config_path)


def _detect_language(config_path: ConfigPath, parameterized_keys: Collection[str]) -> str | None:
    for key in config_path:
        if key in parameterized_keys:
            return "query" if key == "query" else "expression"
    return None


def mask_templates(text: str) -> str:
    """Return `text` with every character of its templates replaced by a letter."""
    return _TEMPLATE.sub(lambda match: "x" * len(match[0]), text)


def _parse_segments(
    text: str, language: str | None, names: Mapping[str, Collection[str]]
) -> list[str | TemplateExpression]:
    """Split `text` into literal text and expressions. A template in a comment of `language` remains literal text."""
    from runner.workflow.templates.sandbox import TemplateExpression

    masked_text = mask_templates(text)
    spans = list(_QUOTED_OR_COMMENT[language].finditer(masked_text)) if language else []
    if "<<" in masked_text and not language:
        raise RunnerError('"<<" is not closed by ">>". For the literal text, write << "<<" >>.')
    segments: list[str | TemplateExpression] = []
    position = 0
    for match in _TEMPLATE.finditer(text):
        enclosing_span = next((span for span in spans if span.start() < match.start() < span.end()), None)
        if enclosing_span is None:
            segments += [text[position : match.start()], TemplateExpression(match[1], names)]
            position = match.end()
        elif not enclosing_span["comment"]:
            raise RunnerError(
                f"drop the quotes around {match[0]}: here a template is a bound value, not text. "
                "To build a string, concatenate inside the template with ~. "
                f'For the literal text, write << "{match[0]}" >>, also without quotes around it.'
            )
    return [segment for segment in (*segments, text[position:]) if segment != ""]


def iter_templates(value: Any) -> Iterator[Template]:
    """Yield the templates in the tree `value`, including those in its keys."""
    if isinstance(value, Template):
        yield value
    elif isinstance(value, dict):
        yield from iter_templates([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from iter_templates(item)


def map_leaves(value: Any, function: Callable[[Any], Any], leaf_type: type = Template) -> Any:
    """Return the tree `value` with `function` applied to every key and leaf of `leaf_type`."""
    if isinstance(value, leaf_type):
        return function(value)
    if isinstance(value, dict):
        return {
            map_leaves(key, function, leaf_type): map_leaves(item, function, leaf_type) for key, item in value.items()
        }
    if type(value) is list:  # A `MemberList` is a leaf.
        return [map_leaves(item, function, leaf_type) for item in value]
    return value


def render_resolvable_templates(
    value: Any, variables: Mapping[str, Any], report_error: Callable[[RunnerError], None]
) -> tuple[Any, bool]:
    """Render the templates in `value`, with a placeholder for each one that is invalid or unresolved.

    Returns the new tree, and whether it is free of placeholders.
    """
    is_complete = True

    def render_template(template: Template) -> Any:
        nonlocal is_complete
        try:
            if template.segments:
                return template.render_value(variables)
        except RunnerError as error:
            report_error(error)
        except UnresolvedValueError:
            pass
        is_complete = False
        return template.create_placeholder()

    return map_leaves(value, render_template), is_complete
