"""Renders and validates a config whose templates depend on the outputs of other actions."""

from typing import Any

from connectors.errors import RunnerError
from runner.actions.base import Action
from runner.actions.run_info import RunInfo
from runner.dataset.dataset import Dataset
from runner.errors import WorkflowError
from runner.workflow.graph import ActionNode
from runner.workflow.templates.parser import Template, map_leaves
from runner.workflow.templates.views import PerMemberValues, get_pairing_key
from runner.workflow.validation import get_field_annotations, is_list_annotation, validate_model


def render_configs(
    node: ActionNode, run: RunInfo, variables: dict[str, Any], dataset: Dataset
) -> tuple[dict[Any, Action], set[str | int]]:
    """Return the configs of `node`, and the settings that differ between them.

    There is one config under the key None, or one for each member's pairing key if a template has a value for each.
    """
    if node.config:
        return {None: node.config}, set()
    enumerated_keys: set[str | int] = set()
    enumerations: list[PerMemberValues] = []
    annotations = get_field_annotations(node.action)

    def render_template(template: Template) -> Any:
        value, path = template.render_value(variables), template.config_path
        if not isinstance(value, PerMemberValues):
            return value
        if len(path) == 1 and is_list_annotation(annotations.get(str(path[0]))):
            return list(value.values())
        enumerations.append(value)
        enumerated_keys.update(path[:1])
        has_input = node.dependencies and node.action.takes_input != "no"
        try:
            value.validate_same_members(list(map(get_pairing_key, dataset.members) if has_input else enumerations[0]))
        except RunnerError as error:
            error.config_path = path
            raise
        return value

    rendered = map_leaves(node.raw_config, render_template)

    def validate_config(key: Any) -> Action:
        raw_config = map_leaves(rendered, lambda values: values[key], PerMemberValues)
        config, errors = validate_model(node.action, raw_config, node.scope.build_validation_context(run))
        if config is None:
            raise WorkflowError([node.attach_position(error, node.config_path) for error in errors])
        return config

    keys = list(enumerations[0]) if enumerations else [None]
    return {key: validate_config(key) for key in keys}, enumerated_keys
