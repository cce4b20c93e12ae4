"""Parses and formats `records_path`, such as `result.items`, `pages[0].rows` or `$["odata.value"]`."""

import json
import re

type JsonPath = tuple[str | int, ...]
"""Keys and array indices. The empty path denotes the top-level value."""

_KEY = r"""[^.\[\]"]+"""
_STEP = re.compile(rf"""\.({_KEY})|\[([0-9]+|"(?:[^"\\]|\\.)*")\]""")
_SYNTAX_ERROR = 'this must be a path such as data, result.items, pages[0].rows or $["key.with.dots"].'


def parse_records_path(text: str) -> JsonPath:
    """Return the steps of `text`, which may start with `$` and end with `[*]`. Raise `ValueError` if it is invalid."""
    text = re.sub(r"\[\*?\]$", "", text)
    if re.match(r"\$($|[.\[])", text):
        text = text[1:]
    elif not text.startswith((".", "[")):
        text = f".{text}"
    if _STEP.sub("", text):
        raise ValueError(_SYNTAX_ERROR)
    try:
        return tuple(step[1] or json.loads(step[2]) for step in _STEP.finditer(text))
    except ValueError:
        raise ValueError(_SYNTAX_ERROR) from None


def format_records_path(path: JsonPath) -> str:
    """Return text that `parse_records_path` converts to `path`, and that needs no quotes in YAML."""
    text = "$" + "".join(map(_format_step, path))
    is_yaml_keyword = re.fullmatch(r"(?i)\$\.(true|false|null|yes|no|on|off)", text)
    return text if is_yaml_keyword else text.removeprefix("$.")


def _format_step(step: str | int) -> str:
    if isinstance(step, str) and step.isidentifier():
        return f".{step}"
    text = json.dumps(step, ensure_ascii=not str(step).isprintable())
    return "[" + text.replace(": ", "\\u003a ").replace(" #", " \\u0023") + "]"
