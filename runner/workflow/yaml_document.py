"""Parses a YAML file and records the source position of every key and value.

Scalars remain strings, so that the config model decides their types.
"""

import os
import re
from collections.abc import Iterator
from typing import Any

import yaml
from msgspec import Struct, field

from connectors.errors import ConfigPath, RunnerError
from runner.errors import WorkflowError

MAX_FILE_BYTES = 1 << 20
MAX_VALUE_COUNT = 200_000
MAX_DEPTH = 64
_NULL_LITERALS = ("", "~", "null", "Null", "NULL")
_QUOTING_HINT = (
    'Check the indentation, and put quotes around a value that contains ": " or starts with a quote or one of '
    "* & ! % @ ` [ {."
)


class PlainScalar(str):
    """A scalar that was written without quotes."""

    __slots__ = ()


def resolve_plain_scalars(value: Any) -> Any:
    """Convert the unquoted scalars in `value` to null, booleans and numbers. `no` and `007` remain strings."""
    if isinstance(value, dict):
        return {key: resolve_plain_scalars(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(resolve_plain_scalars, value))
    if not isinstance(value, PlainScalar):
        return value
    if value in _NULL_LITERALS or value.lower() in ("true", "false"):
        return {"true": True, "false": False}.get(value.lower())
    if re.fullmatch(r"-?(0|[1-9]\d{0,99})", value):
        return int(value)
    if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+([eE][-+]?\d+)?|[eE][-+]\d+)", value):
        return float(value)
    return str(value)


class YamlDocument(Struct):
    name: str
    """The file path that error messages show."""
    directory: str
    lines: list[str] = field(default_factory=list)
    data: Any = None
    errors: list[RunnerError] = field(default_factory=list)
    _value_positions: dict[ConfigPath, tuple[int, int]] = field(default_factory=dict)
    _key_positions: dict[ConfigPath, tuple[int, int]] = field(default_factory=dict)

    def find_position(self, path: ConfigPath, *, of_key: bool = False) -> tuple[int, int]:
        """Return the zero-based line and column of the value or key at `path`, or else of its nearest ancestor."""
        if of_key and path in self._key_positions:
            return self._key_positions[path]
        while path and path not in self._value_positions:
            path = path[:-1]
        return self._value_positions.get(path, (0, 0))

    def format_position(self, path: ConfigPath, *, of_key: bool = False) -> str:
        return self.format_line_and_column(*self.find_position(path, of_key=of_key))

    def format_line_and_column(self, line: int, column: int) -> str:
        return f"{self.name}:{line + 1}:{column + 1}"

    def create_error(self, message: str, line: int, column: int) -> RunnerError:
        error = RunnerError(message)
        error.position = self.format_line_and_column(line, column)
        return error


def read_document(path: str) -> YamlDocument:
    """Parse the file at `path`.

    Raises `WorkflowError` if it cannot be parsed. Errors that do not stop the parser are collected in `errors`.
    """
    document = YamlDocument(path, os.path.dirname(os.path.abspath(path)))
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise document.create_error(
                "the file is larger than the limit of 1 MiB. Split it into child workflows.", 0, 0
            )
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        document.lines = re.split(r"\r\n|\r|\n", text)
        events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        document.data = _TreeBuilder(document, events).build_tree()
    except OSError as error:
        raise WorkflowError([RunnerError(f"cannot read the workflow {path}: {error.strerror}.")]) from None
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n")
        raise WorkflowError([document.create_error("the file is not UTF-8 text. Save it as UTF-8.", line, 0)]) from None
    except yaml.YAMLError as error:
        raise WorkflowError([*document.errors, _translate_syntax_error(document, error)]) from None
    except RunnerError as error:
        raise WorkflowError([error]) from None
    return document


def _translate_syntax_error(document: YamlDocument, error: Any) -> RunnerError:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return document.create_error(
            "the file contains a control character, which YAML does not allow. Remove it.", 0, 0
        )
    if error.context_mark and ("quoted" in error.context or "flow" in error.context or "simple key" in error.context):
        mark = error.context_mark
    line = "".join(document.lines[mark.line : mark.line + 1])
    hint = _QUOTING_HINT
    if "nesting depth" in error.problem:
        hint = f"No value may be nested more than {MAX_DEPTH} levels deep."
    elif "\t" in line[: mark.column + 1]:
        hint = "Indent with spaces, not tabs."
    elif "{{" in line:
        hint = "Templates are written << ... >>."
    elif "flow" in (error.context or ""):
        hint = "Close the bracket, and inside brackets put quotes around a value that contains , [ ] { } or ?."
    elif "escape" in error.problem or "hexdecimal" in error.problem:
        hint = "Put a value with backslashes in single quotes."
    return document.create_error(f"this is not valid YAML: {error.problem}. {hint}", mark.line, mark.column)


def _get_event_position(event: Any) -> tuple[int, int]:
    return event.start_mark.line, event.start_mark.column


class _TreeBuilder:
    """Builds dicts, lists and strings from parser events, and enforces the limits on depth and value count."""

    def __init__(self, document: YamlDocument, events: Iterator[Any]) -> None:
        self._document, self._events = document, events
        self._anchors: dict[str, tuple[Any, int]] = {}
        """Maps an anchor name to its value and the number of values that an alias of it expands to."""
        self._value_count = 0

    def build_tree(self) -> Any:
        roots = list(self._iter_roots())
        return roots[0] if roots else None

    def _iter_roots(self) -> Iterator[Any]:
        for index, _ in enumerate(event for event in self._events if isinstance(event, yaml.DocumentStartEvent)):
            event = next(self._events)
            if index and getattr(event, "value", None) != "":
                raise self._create_error(
                    'a file contains one workflow. Remove the "---" above, or move this document to another file.',
                    event,
                )
            yield self._build_value(event, ())

    def _create_error(self, message: str, event: Any) -> RunnerError:
        return self._document.create_error(message, *_get_event_position(event))

    def _build_value(self, event: Any, path: ConfigPath) -> Any:
        self._document._value_positions[path] = _get_event_position(event)
        value = self._resolve_alias(event) if isinstance(event, yaml.AliasEvent) else self._build_node(event, path)
        if self._value_count > MAX_VALUE_COUNT:
            raise self._create_error(
                f"with its aliases expanded, the file exceeds the limit of {MAX_VALUE_COUNT:,} values.", event
            )
        return value

    def _resolve_alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._create_error(
                f'"*{event.anchor}" refers to no anchor. If it is a string, put it in quotes.', event
            )
        value, value_count = self._anchors[event.anchor]
        self._value_count += value_count
        return value

    def _build_node(self, event: Any, path: ConfigPath) -> Any:
        if event.tag:
            message = f'YAML parses "{event.tag}" as a tag, and would drop it. Put the whole value in quotes.'
            self._document.errors.append(self._create_error(message, event))
        if len(path) > MAX_DEPTH:
            raise self._create_error(f"this value is nested more than {MAX_DEPTH} levels deep, the limit.", event)
        initial_count = self._value_count
        value: Any
        if isinstance(event, yaml.SequenceStartEvent):
            value = self._build_sequence(path)
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._build_mapping(event, path)
        else:
            value = event.value if event.style else PlainScalar(event.value)
        self._value_count += 1
        if event.anchor:
            self._anchors[event.anchor] = value, self._value_count - initial_count
        return value

    def _build_sequence(self, path: ConfigPath) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._build_value(event, (*path, len(items))))
        return items

    def _build_mapping(self, start_event: Any, path: ConfigPath) -> dict[str, Any]:
        explicit_items: dict[str, Any] = {}
        merged_items: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._create_error(
                    "a key must be a string. If this is a template, write it as << ... >>.", start_event
                )
            key = event.value
            if key in explicit_items:
                message = f'duplicate key "{key}". Remove one, or start a new list item with "- ".'
                self._document.errors.append(self._create_error(message, event))
            self._document._key_positions[*path, key] = _get_event_position(event)
            value = self._build_value(next(self._events), (*path, key))
            merge_sources = value if isinstance(value, list) else [value]
            if key == "<<" and all(isinstance(source, dict) for source in merge_sources):
                for source in merge_sources:
                    merged_items = source | merged_items
            elif isinstance(value, PlainScalar) and value in _NULL_LITERALS:
                explicit_items[key] = None
            else:
                explicit_items[key] = value
        return merged_items | explicit_items
