"""Loads a workflow file and its child workflows, and reports all their errors together."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from connectors.errors import RunnerError, suggest_name
from runner.actions.run_info import RunInfo
from runner.errors import WorkflowError
from runner.workflow.action_loader import ActionLoader
from runner.workflow.graph import ActionNode, WorkflowGraph, sort_topologically
from runner.workflow.model import ConnectionEntry, WorkflowFile
from runner.workflow.templates.parser import Template, parse_templates
from runner.workflow.templates.scope import Scope, find_unknown_param_errors, parse_param, raise_unresolved
from runner.workflow.templates.views import UnresolvedValueError
from runner.workflow.validation import InvalidKeyError, validate_model
from runner.workflow.yaml_document import YamlDocument, read_document, resolve_plain_scalars

MAX_ACTION_COUNT = 1000

type ParamEvaluators = Mapping[str, Callable[[RunInfo], Any]]


def load_graph(
    path: str, params: Mapping[str, Any] | None = None, *, offline: bool = False, is_child: bool = False
) -> WorkflowGraph:
    """Load and validate the workflow at `path`. Raises `WorkflowError` with every error, sorted by position.

    With `offline`, unset environment variables, connections and required params are not errors. With `is_child`, the
    name `input` is defined, but has no node, so the graph cannot run.
    """
    scope = Scope(read_document(path), path=("actions",), prefix="", offline=offline)
    if is_child:
        scope.actions["input"] = "input"
    loader = _WorkflowLoader(RunInfo.create_run(str(_as_mapping(scope.document.data).get("name"))))
    overrides = {name: scope.create_evaluator(value) for name, value in (params or {}).items()}
    report_param_error = partial(loader.report_error, scope.document, ("params",))
    file = loader.load_file(scope, overrides, [os.path.realpath(path)], report_param_error)
    graph = WorkflowGraph(
        name=file.name if file else "",
        file=path,
        scope=scope,
        cron=file.trigger.cron if file and file.trigger else None,
        run=loader.run,
        nodes=sort_topologically(loader.nodes, loader.errors),
        warnings=loader.warnings,
    )
    loader.validate_incremental_sources(graph)
    if loader.errors:
        distinct_errors = {str(error): error for error in loader.errors}.values()
        raise WorkflowError(sorted(distinct_errors, key=_get_file_and_line))
    return graph


def _get_file_and_line(error: RunnerError) -> tuple[str, int]:
    match = re.fullmatch(r"(.*):(\d+):\d+", error.position)
    return (match[1], int(match[2])) if match else ("", 0)


class _WorkflowLoader(ActionLoader):
    def load_file(
        self,
        scope: Scope,
        overrides: ParamEvaluators,
        include_stack: list[str],
        report_param_error: Callable[[RunnerError], None],
    ) -> WorkflowFile | None:
        """Add the actions of `scope.document` to `nodes`, and return its top-level keys if they are valid.

        `overrides` are the params that the caller sets. `include_stack` lists the real paths of the files that are
        being loaded, outermost first.
        """
        document = scope.document
        self.errors += document.errors
        if not isinstance(document.data, dict):
            message = 'a workflow must be a mapping with "name" and "actions". `runner init` writes an example.'
            self.report_error(document, (), RunnerError(message))
            return None
        file, errors = validate_model(WorkflowFile, document.data)
        for error in errors:
            self.report_error(document, (), error)
        params, connections, datasets = (
            _as_mapping(document.data.get(key)) for key in ("params", "connections", "datasets")
        )
        for error in find_unknown_param_errors(overrides, params):
            report_param_error(error)
        for name, raw_default in params.items():
            self._load_param(scope, name, resolve_plain_scalars(raw_default), overrides.get(name))
        for name, entry in connections.items():
            self._load_connection(scope, name, entry)
        for name in datasets:
            if name in scope.datasets:
                self.report_error(document, ("datasets", name), _create_redeclaration_error("dataset", name))
            scope.datasets[name] = scope.prefix + name
        actions = document.data.get("actions")
        self._load_actions(scope, actions if isinstance(actions, list) else [], include_stack)
        for name, entry in datasets.items():
            self.load_dataset(scope, name, entry)
        return file

    def _load_param(self, scope: Scope, name: str, default: Any, override: Callable[[RunInfo], Any] | None) -> None:
        report_error = partial(self.report_error, scope.document, ("params", name))
        parsed_default = parse_templates(default, scope.names, report_error)
        if override is None and default is None:
            scope.params[name] = raise_unresolved
            if scope.prefix:
                report_error(InvalidKeyError(f'the param "{name}" is required. Set it under "params" in the parent'))
            elif not scope.offline:
                report_error(InvalidKeyError(f'the param "{name}" is required. Set it with -p {name}=...'))
            return
        typed_default = None if isinstance(parsed_default, Template) else default
        get_value = override or scope.create_evaluator(parsed_default)
        scope.params[name] = partial(_read_param_for_run, name, get_value, typed_default)
        try:
            with suppress(UnresolvedValueError):
                parse_param(name, scope.params[name](self.run), None)
        except RunnerError as error:
            report_error(InvalidKeyError(error.message))
            scope.params[name] = raise_unresolved

    def _load_connection(self, scope: Scope, name: str, raw_entry: Any) -> None:
        report_error = partial(self.report_error, scope.document, ("connections", name))
        if name in scope.connections:
            report_error(_create_redeclaration_error("connection", name))
        entry = {"url": raw_entry} if isinstance(raw_entry, str) else raw_entry or {}
        _, errors = validate_model(ConnectionEntry, entry)
        for error in errors:
            report_error(error)
        parsed_entry = {} if errors else parse_templates(resolve_plain_scalars(entry), scope.names, report_error)
        scope.connections[name] = scope, parsed_entry

    def _load_actions(self, scope: Scope, entries: list[Any], include_stack: list[str]) -> None:
        previous_name = scope.actions.get("input")
        names = [entry.get("name") if isinstance(entry, dict) else None for entry in entries]
        for index, name in enumerate(names):
            if isinstance(name, str):
                if name in scope.actions or name in scope.datasets:
                    message = f'the name "{name}" is taken. Give each action and dataset a unique name.'
                    self.report_error(scope.document, (*scope.path, index, "name"), RunnerError(message))
                scope.actions[str(name)] = scope.prefix + name
        for index, entry in enumerate(entries):
            if len(self.nodes) >= MAX_ACTION_COUNT:
                message = f"with its child workflows, the workflow exceeds the limit of {MAX_ACTION_COUNT:,} actions."
                self.report_error(scope.document, scope.path, RunnerError(message))
                return
            node = self.load_action(scope, (*scope.path, index), entry, previous_name)
            if node and node.action.is_child_workflow and node.config:
                self._load_child(node, entry["config"], include_stack)
            previous_name = f"{scope.prefix}{names[index]}"

    def _load_child(self, node: ActionNode, raw_config: dict[str, Any], include_stack: list[str]) -> None:
        """Add the actions of the child workflow of `node` to the graph, between a new input node and `node`."""
        parent = node.scope
        params = resolve_plain_scalars(node.raw_config.get("params") or {})
        overrides = {name: parent.create_evaluator(value) for name, value in params.items()}
        child = Scope(
            parent.document,
            path=(*node.config_path, "actions"),
            prefix=f"{node.name}/",
            offline=parent.offline,
            connections=dict(parent.connections),
            datasets=dict(parent.datasets),
        )
        if node.inputs or node.dataset is not None:
            input_node = _create_input_node(node)
            child.actions["input"] = input_node.name
            self.nodes[input_node.name] = input_node
        if relative_path := getattr(node.config, "path", None):
            try:
                child.document = _read_child_document(parent.document, relative_path, include_stack)
            except WorkflowError as error:
                self.errors += error.problems
                return
            except RunnerError as error:
                self.errors.append(node.attach_position(error))
                return
            child.path = ("actions",)
            self.load_file(
                child,
                overrides,
                [*include_stack, os.path.realpath(child.document.name)],
                lambda error: self.errors.append(node.attach_position(error, (*node.config_path, "params"))),
            )
        else:
            child.params = parent.params | overrides
            self._load_actions(child, raw_config["actions"], include_stack)
        node.inputs = node.dependencies = list(child.actions.values())[-1:]
        node.dataset, node.raw_config = None, {}
        self.nodes[node.name] = self.nodes.pop(node.name)  # Orders `node` after the actions of its child.


def _create_input_node(node: ActionNode) -> ActionNode:
    """Create the node that passes the input of the `workflow` action `node` to its child workflow."""
    return ActionNode(
        name=f"{node.name}/input",
        type=node.type,
        action=node.action,
        scope=node.scope,
        path=node.path,
        config_path=node.config_path,
        config=node.config,
        inputs=node.inputs,
        dataset=node.dataset,
        dependencies=node.dependencies,
        is_declared=True,
    )


def _read_child_document(parent: YamlDocument, relative_path: str, include_stack: list[str]) -> YamlDocument:
    path = os.path.normpath(os.path.join(os.path.dirname(parent.name), relative_path))
    if os.path.realpath(path) in include_stack:
        cycle = " -> ".join(map(os.path.basename, [*include_stack, path]))
        raise RunnerError(f"the workflow includes itself: {cycle}. Remove one of these actions.", config_path=("path",))
    if not os.path.isfile(path):
        suggestion = suggest_name(os.path.basename(path), os.listdir(parent.directory), lists_names=False)
        raise RunnerError(f"there is no file {path}.{suggestion}", config_path=("path",))
    return read_document(path)


def _create_redeclaration_error(kind: str, name: str) -> InvalidKeyError:
    return InvalidKeyError(
        f'the {kind} "{name}" is inherited from the parent workflow. Remove this declaration, or choose another name.'
    )


def _as_mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _read_param_for_run(name: str, get_value: Callable[[RunInfo], Any], default: Any, run: RunInfo) -> Any:
    return parse_param(name, get_value(run), default)
