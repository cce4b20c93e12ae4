"""Recognizes the templates and settings of other tools in a workflow, to show their equivalents."""

import re
from collections.abc import Iterator
from typing import Any

from connectors.errors import ConfigPath, RunnerError
from runner.workflow.templates.parser import mask_templates

_DOUBLE_BRACE_TEMPLATE = re.compile(r"\$?\{\{\s*((?:params|outputs|env|run|datasets)[.\[].*?)\s*\}\}")
_OUTPUT_REFERENCE = r"outputs\.[\w-]+\.\w[^{}\n]*?"
_SINGLE_BRACE_TEMPLATE = re.compile(rf"(?<!\{{)\{{\s*({_OUTPUT_REFERENCE})\s*\}}")
_SETTING_HINTS = {
    "store": {
        "bucket": 'Put the bucket in "path", as in s3://bucket/prefix or gs://bucket/prefix.',
        "container": 'Put the container in "path", as in az://container/prefix.',
        "recursive": 'Remove it. A directory is read recursively; "glob_filter" takes * for one level and ** for all.',
    },
    "database": {"sync": 'Remove it. A source reads all rows by default, and a sink takes "mode", such as replace.'},
}
"""Maps the kind of an action's connection to hints for the settings of Gretel's connectors."""


def find_single_brace_templates(tree: Any) -> Iterator[RunnerError]:
    """Yield an error for each `{outputs.read.dataset}` in `tree`. Without quotes, YAML parses it as a mapping."""
    for config_path, value in _iter_values(tree):
        if isinstance(value, dict) and list(value.values()) == [None]:
            value = f"{{{next(iter(value))}}}"
        if isinstance(value, str) and (match := _SINGLE_BRACE_TEMPLATE.search(mask_templates(value))):
            message = (
                f'write the template {match[0]} as << {match[1]} >>. For the literal text, write << "{match[0]}" >>.'
            )
            yield RunnerError(message, config_path=config_path)


def find_double_brace_templates(tree: Any) -> Iterator[RunnerError]:
    """Yield a warning for each `{{ params.x }}` in `tree`. It is literal text, and almost always a mistake."""
    for config_path, value in _iter_values(tree):
        if isinstance(value, str) and (match := _DOUBLE_BRACE_TEMPLATE.search(value)):
            message = f"{match[0]} is plain text. For a template, write << {match[1]} >>."
            yield RunnerError(message, config_path=config_path)


def get_setting_hint(connection_kind: str | None, key: str) -> str | None:
    return _SETTING_HINTS.get(connection_kind or "", {}).get(key)


def _iter_values(value: Any, config_path: ConfigPath = ()) -> Iterator[tuple[ConfigPath, Any]]:
    yield config_path, value
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_values(item, (*config_path, key))
