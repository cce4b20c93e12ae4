"""The names that the templates and actions of one workflow can refer to, and the parsing of params."""

import datetime as dt
import os
from collections.abc import Callable, Mapping
from typing import Any

import yaml
from msgspec import Struct, field

from connectors.errors import ConfigPath, RunnerError, suggest_name, truncate_value
from connectors.parameterized_text import UntypedText
from connectors.redaction import register_secrets
from runner.actions.run_info import RunInfo
from runner.workflow.templates.parser import map_leaves
from runner.workflow.templates.views import DATASET_KEYS, RUN_KEYS, Namespace, UnresolvedValueError
from runner.workflow.yaml_document import YamlDocument

PLACEHOLDER_RUN = RunInfo("\0", dt.datetime(1111, 11, 11, 11, 11, 11, tzinfo=dt.UTC))
"""Replaces the current run when a template must render the same value in every run, as in a state key."""
_BOOLEAN_LITERALS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_PARAM_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", list: "a list", dict: "a mapping"}


class _EnvironmentNamespace(Namespace):
    def __init__(self, offline: bool) -> None:
        super().__init__("env", os.environ, self._read_variable)
        self._offline = offline

    def _read_variable(self, name: str) -> str:
        register_secrets(os.environ[name], name)
        return UntypedText.from_text(os.environ[name])

    def describe_missing_name(self, name: str) -> str:
        if self._offline:
            raise UnresolvedValueError
        return f"the environment variable {name} is not set. Set it, or add a default with | default(...)."


class Scope(Struct):
    document: YamlDocument
    path: ConfigPath
    """The path of the `actions` list in `document`."""
    prefix: str
    """The prefix of qualified names: `parent/` in a child workflow, and otherwise empty."""
    offline: bool
    params: dict[str, Callable[[RunInfo], Any]] = field(default_factory=dict)
    connections: dict[str, tuple[Scope, Any]] = field(default_factory=dict)
    """Maps a name to the scope that declares the connection, and its unrendered entry."""
    datasets: dict[str, str] = field(default_factory=dict)
    actions: dict[str, str] = field(default_factory=dict)
    """Maps a local name to its qualified name, as `datasets` does."""

    @property
    def names(self) -> dict[str, list[str]]:
        return {
            "params": list(self.params),
            "outputs": [*self.actions, *self.datasets],
            "datasets": list(self.datasets),
        }

    def get_qualified_name(self, name: str) -> str:
        return self.actions.get(name) or self.datasets[name]

    def build_variables(self, run: RunInfo, get_output: Callable[[str], Any] | None = None) -> dict[str, Any]:
        """Return the root variables of a template.

        `get_output` returns the dataset view for a qualified name. Without it, a template that reads a dataset
        raises `UnresolvedValueError`.
        """

        def get_view(name: str) -> Any:
            if get_output is None:
                raise UnresolvedValueError
            return get_output(self.get_qualified_name(name))

        run_values = {"id": run.id, "date": run.started_at.date(), "started_at": run.started_at}
        variables = {
            "params": Namespace("params", self.params, lambda name: self.params[name](run)),
            "env": _EnvironmentNamespace(self.offline),
            "run": Namespace("run", RUN_KEYS, run_values.get),
            "outputs": Namespace("outputs", self.names["outputs"], lambda name: {"dataset": get_view(name)}),
            "datasets": Namespace("datasets", self.datasets, get_view),
        }
        if "input" in self.actions:
            variables["input"] = InputNamespace(get_view)
        return variables

    def build_validation_context(self, run: RunInfo) -> dict[str, Any]:
        """Return the context that pydantic passes to the validators of an action."""
        return {"base_directory": self.document.directory, "now": run.started_at}

    def create_evaluator(self, tree: Any) -> Callable[[RunInfo], Any]:
        """Return a function that renders the templates in `tree` for a run."""
        return lambda run: map_leaves(tree, lambda template: template.render_value(self.build_variables(run)))


class InputNamespace(Namespace):
    """The `input` of a child workflow, which is resolved only on access."""

    def __init__(self, get_view: Callable[[str], Any]) -> None:
        super().__init__("a dataset", DATASET_KEYS, lambda name: get_view("input")[name])
        self.get_view = get_view


def raise_unresolved(run: RunInfo) -> Any:
    """Act as the evaluator of a param that has no value."""
    raise UnresolvedValueError


def parse_param(name: str, value: Any, default: Any) -> Any:
    """Register the secrets in `value`, and parse it as the type of `default` if it is a string."""
    register_secrets(value, name)
    if isinstance(value, str) and default is None:
        return UntypedText.from_text(value)
    if not isinstance(value, str) or not isinstance(default, bool | int | float | list | dict):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    try:
        if isinstance(default, bool):
            return _BOOLEAN_LITERALS[value.lower()]
        if isinstance(default, int | float):
            return type(default)(value)
        if isinstance(default, dict):
            return dict(yaml.safe_load(value))
        if value.startswith("["):
            items = yaml.load(value, yaml.BaseLoader)
        else:
            items = [item.strip() for item in value.split(",") if item]
        return [parse_param(name, item, default[0] if default else None) for item in items]
    except KeyError, ValueError, TypeError, yaml.YAMLError:
        expected = _PARAM_TYPE_NAMES[type(default)]
        raise RunnerError(
            f'the param "{name}" must be {expected}, like its default, not {truncate_value(value)}.'
        ) from None


def find_unknown_param_errors(params: Mapping[str, Any], declared_params: Mapping[str, Any]) -> list[RunnerError]:
    errors = []
    for name in params:
        if name not in declared_params:
            hint = suggest_name(name, declared_params) or " Declare it under params."
            errors.append(RunnerError(f'there is no param "{name}".{hint}', config_path=(name,)))
    return errors
