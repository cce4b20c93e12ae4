"""Loads and validates one action or declared dataset, as far as that is possible before the run."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from connectors.errors import ConfigPath, RunnerError, suggest_name
from connectors.storage import is_url
from connectors.storage.listing import find_files
from runner.actions import load_action_class
from runner.actions.base import INCREMENTAL_TOTALS_HINT
from runner.actions.run_info import RunInfo
from runner.workflow.connections import resolve_connection
from runner.workflow.foreign_syntax import find_double_brace_templates, find_single_brace_templates, get_setting_hint
from runner.workflow.graph import ActionNode, WorkflowGraph
from runner.workflow.model import ActionEntry
from runner.workflow.templates.parser import iter_templates, parse_templates, render_resolvable_templates
from runner.workflow.templates.scope import Scope
from runner.workflow.templates.views import UnresolvedValueError
from runner.workflow.validation import InvalidKeyError, get_field_annotations, validate_model
from runner.workflow.yaml_document import YamlDocument


class ActionLoader:
    def __init__(self, run: RunInfo) -> None:
        self.run = run
        self.nodes: dict[str, ActionNode] = {}
        self.errors: list[RunnerError] = []
        self.warnings: list[str] = []

    def report_error(self, document: YamlDocument, base_path: ConfigPath, error: RunnerError) -> None:
        error.position = document.format_position(
            (*base_path, *error.config_path), of_key=isinstance(error, InvalidKeyError)
        )
        self.errors.append(error)

    def load_action(self, scope: Scope, path: ConfigPath, entry: Any, previous_action: str | None) -> ActionNode | None:
        """Add the node for the action `entry` at `path`, and record its errors. Return None if it is unusable."""
        _, errors = validate_model(ActionEntry, entry)
        entry = entry if isinstance(entry, dict) else {}
        node = None
        if isinstance(entry.get("type"), str):
            try:
                node = ActionNode(
                    name=f"{scope.prefix}{entry.get('name', '?')}",
                    type=str(entry["type"]),
                    action=load_action_class(entry["type"]),
                    scope=scope,
                    path=path,
                    config_path=(*path, "config"),
                )
            except RunnerError as error:
                errors.append(RunnerError(error.message, config_path=("type",)))
        has_misplaced_settings = node is not None and _annotate_misplaced_settings(node, errors)
        for entry_error in errors:
            entry_error.action = f"{scope.prefix}{entry['name']}" if isinstance(entry.get("name"), str) else ""
            self.report_error(scope.document, path, entry_error)
        if node is None or not isinstance(config := entry.get("config") or {}, dict):
            return None
        self.nodes.setdefault(node.name, node)
        config = dict(config)
        if not any(error.config_path[:1] == ("input",) for error in errors):
            self._connect_inputs(node, entry.get("input"), config.pop("dataset", None), previous_action)
        has_misspelled_config = not config and any(isinstance(error, InvalidKeyError) for error in errors)
        if not has_misplaced_settings and not has_misspelled_config:
            self._configure_node(node, config, entry.get("connection"))
        return node

    def load_dataset(self, scope: Scope, name: str, entry: Any) -> None:
        """Add the source node for the declared dataset `name`, and record an error if no local file matches."""
        path = ("datasets", name)
        node = ActionNode(
            name=scope.prefix + name,
            type="object_store_source",
            action=load_action_class("object_store_source"),
            scope=scope,
            path=path,
            config_path=path,
            is_declared=True,
        )
        config = dict(entry) if isinstance(entry, dict) else {"path": entry}
        self.nodes.setdefault(node.name, node)
        self._configure_node(node, config, config.pop("connection", None))
        source: Any = node.config
        if source and not (is_url(source.path) or node.connection.url or source.allow_empty or source.incremental):
            store, located_path = node.connection.locate_path(source.path, scope.document.directory)
            if not find_files(store, located_path, source.glob_filter):
                self.errors.append(node.attach_position(source.create_no_files_error(store, located_path)))

    def _connect_inputs(self, node: ActionNode, input_names: Any, dataset: Any, previous_action: str | None) -> None:
        scope = node.scope

        def report_input_error(message: str, *config_path: str | int) -> None:
            self.errors.append(node.attach_position(RunnerError(message, config_path=config_path), node.path))

        if node.action.takes_input == "no":
            if input_names or dataset:
                config_path = ("input",) if input_names else ("config", "dataset")
                report_input_error("a source takes no input. Remove it.", *config_path)
            return
        names = [input_names] if isinstance(input_names, str) else input_names or []
        if dataset is not None:
            node.dataset = self._parse_templates(node, {"dataset": dataset})["dataset"]
            if isinstance(node.dataset, str) and not any(find_single_brace_templates(dataset)):
                report_input_error(
                    '"dataset" takes a template such as << outputs.read.dataset >>. '
                    f'For an action\'s name, write "input: {dataset}".',
                    "config",
                    "dataset",
                )
        for index, name in enumerate(names):
            if name not in scope.names["outputs"]:
                hint = (
                    ' Write just the name, or move the template to "config.dataset".'
                    if "<<" in name
                    else suggest_name(name, scope.names["outputs"])
                )
                report_input_error(f'there is no action or dataset "{name}".{hint}', "input", index)
            elif dataset is None:
                node.inputs.append(scope.get_qualified_name(name))
            elif node.dependencies and scope.get_qualified_name(name) not in node.dependencies:
                message = f'"input" names "{name}", but "config.dataset" takes no rows from it. Remove one of the two.'
                report_input_error(message, "input", index)
        if dataset is None and not names:
            if previous_action:
                node.inputs.append(previous_action)
            elif node.action.takes_input == "yes":
                report_input_error('there is no action above to take rows from. Put a source first, or set "input".')
        node.dependencies += node.inputs

    def _parse_templates(self, node: ActionNode, tree: Any) -> Any:
        """Return `tree` with its templates parsed, and add the nodes that they reference to `node.dependencies`."""
        parsed = parse_templates(
            tree,
            node.scope.names,
            lambda error: self.errors.append(node.attach_position(error)),
            node.action.bound_keys,
        )
        references = {
            name
            for template in iter_templates(parsed)
            for expression in template.expressions
            for name in expression.references
        }
        node.dependencies += sorted(map(node.scope.get_qualified_name, references))
        self.errors += map(node.attach_position, find_single_brace_templates(tree))
        self.warnings += (str(node.attach_position(warning)) for warning in find_double_brace_templates(tree))
        return parsed

    def _configure_node(self, node: ActionNode, config: dict[str, Any], connection: Any) -> None:
        scope = node.scope
        inline_actions = (
            {"actions": config.pop("actions")} if node.action.is_child_workflow and "actions" in config else {}
        )
        input_dependencies = set(node.dependencies)
        node.raw_config = self._parse_templates(node, config)
        rendered, is_complete = render_resolvable_templates(
            node.raw_config,
            scope.build_variables(self.run),
            lambda error: self.errors.append(node.attach_position(error)),
        )
        validated_config, errors = validate_model(
            node.action, rendered | inline_actions, scope.build_validation_context(self.run)
        )
        if node.action.is_child_workflow and set(node.dependencies) != input_dependencies:
            errors.append(RunnerError("a child's path and params cannot come from outputs. Pass data as its input."))
        node.config = validated_config if is_complete or node.action.is_child_workflow else None
        for error in errors:
            self.errors.append(node.attach_position(self._add_hint(node, error), node.config_path))
        if isinstance(connection, str | None) and not any(error.config_path == ("connection",) for error in errors):
            self._resolve_connection(node, connection)

    def _resolve_connection(self, node: ActionNode, connection: str | None) -> None:
        try:
            node.raw_connection = self._parse_templates(node, connection)
            with suppress(UnresolvedValueError):
                node.connection = resolve_connection(node.raw_connection, node.action.connects_to, node.scope, self.run)
        except RunnerError as error:
            self.errors.append(node.attach_position(RunnerError(error.message, config_path=("connection",)), node.path))

    @staticmethod
    def _add_hint(node: ActionNode, error: RunnerError) -> RunnerError:
        if isinstance(error, InvalidKeyError) and len(error.config_path) == 1:
            key = str(error.config_path[0])
            value = node.raw_config.get(key)
            if key == "input" and (any(iter_templates(value)) or any(find_single_brace_templates(value))):
                error.message = 'unknown key "input". In "config", the rows are selected by "dataset".'
            elif key in ("input", "connection", "type", "name"):
                error.message = f'"{key}" does not belong in "config". Move it out, beside "type".'
            elif hint := get_setting_hint(node.action.connects_to, key):
                error.message = f'unknown key "{key}". {hint}'
        line, column = node.scope.document.find_position((*node.config_path, *error.config_path))
        line_remainder = "".join(node.scope.document.lines[line : line + 1])[column:]
        if "expression" in error.message and " #" in line_remainder and line_remainder[0] not in "'\"":
            error.message += ' YAML takes " #" for a comment: put the whole expression in quotes.'
        return error

    def validate_incremental_sources(self, graph: WorkflowGraph) -> None:
        """Record an error for each action that requires all rows but is downstream of an incremental source."""
        for source in graph.nodes.values():
            if not (source.config and source.config.is_incremental):
                continue
            for node in graph.get_downstream_nodes(source.name):
                if message := _check_incremental_input(graph, source, node):
                    self.errors.append(node.attach_position(RunnerError(message)))


def _annotate_misplaced_settings(node: ActionNode, errors: Sequence[RunnerError]) -> bool:
    """Reword those of `errors` whose key belongs under "config". Return whether there are any."""
    if not errors:
        return False
    setting_names = {*get_field_annotations(node.action), "dataset"} - {*get_field_annotations(ActionEntry)}
    misplaced_errors = [error for error in errors if error.config_path and error.config_path[0] in setting_names]
    for error in misplaced_errors:
        error.message = f'"{error.config_path[0]}" is a setting of {node.type}. Indent it under "config".'
    return bool(misplaced_errors)


def _check_incremental_input(graph: WorkflowGraph, source: ActionNode, node: ActionNode) -> str | None:
    """Return an error message if `node` cannot process the increments of `source`."""
    if node.config is None:
        return None
    if requirement := node.config.all_rows_requirement:
        hint = "Read everything, or do this in another workflow."
        if node.action.joins_members:
            hint = INCREMENTAL_TOTALS_HINT
        return f'{requirement} needs all the rows, but "{source.name}" is incremental. {hint}'
    if (
        node.config.compares_rows_of_all_runs
        and _has_downstream_sink(graph, source)
        and not _has_downstream_sink(graph, node)
    ):
        return (
            f'"{source.name}" is incremental, so this check cannot see the rows of earlier runs. Make it '
            'the input of the sink, or set "per_increment: true".'
        )
    return None


def _has_downstream_sink(graph: WorkflowGraph, node: ActionNode) -> bool:
    return any(other.action.is_sink for other in graph.get_downstream_nodes(node.name))
