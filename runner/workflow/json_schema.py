"""Builds the JSON Schema for editors from the models that validate a workflow."""

from typing import Any

from pydantic import BaseModel

from runner.actions import list_action_types, load_action_class
from runner.workflow.model import ActionEntry, ConnectionEntry, WorkflowFile

_TEMPLATE_REFERENCE = {"$ref": "#/definitions/template"}


def build_json_schema() -> dict[str, Any]:
    definitions: dict[str, Any] = {"template": {"type": "string", "pattern": r"<<[\s\S]*>>"}}

    def build_model_schema(model: type[BaseModel], *, allows_templates: bool) -> Any:
        """Return the schema of `model`, and add the schemas of its nested models to `definitions`."""
        schema = model.model_json_schema(ref_template="#/definitions/{model}")
        for name, definition in schema.pop("$defs", {}).items():
            definitions[name] = _widen_schema(definition, allows_templates)
        return _widen_schema(schema, allows_templates)

    action_schema = build_model_schema(ActionEntry, allows_templates=False)
    conditions = []
    for action_type in list_action_types():
        action = load_action_class(action_type)
        definitions[action_type] = config_schema = build_model_schema(action, allows_templates=True)
        if action.takes_input != "no":
            config_schema["properties"]["dataset"] = {
                "description": "The input dataset as a template, instead of `input`.",
                "anyOf": [_TEMPLATE_REFERENCE, {"type": "array", "items": _TEMPLATE_REFERENCE}],
            }
        required_keys = ["config"] if config_schema.get("required") else []
        if action.connects_to == "database":
            required_keys.append("connection")
        conditions.append(
            {
                "if": {"properties": {"type": {"const": action_type}}},
                "then": {"properties": {"config": {"$ref": f"#/definitions/{action_type}"}}, "required": required_keys},
            }
        )
    action_schema["properties"]["type"]["enum"] = list_action_types()
    definitions["action"] = {**action_schema, "allOf": conditions}
    action_list_schema = {"type": "array", "minItems": 1, "items": {"$ref": "#/definitions/action"}}
    definitions["workflow"]["properties"]["actions"] = action_list_schema

    source_schema = definitions["object_store_source"]
    dataset_properties = {**source_schema["properties"], "connection": action_schema["properties"]["connection"]}
    dataset_schema = {**source_schema, "properties": dataset_properties}
    file_schema = build_model_schema(WorkflowFile, allows_templates=False)
    connection_schema = build_model_schema(ConnectionEntry, allows_templates=False)
    properties = file_schema["properties"]
    properties["actions"] |= action_list_schema
    properties["datasets"]["additionalProperties"] = {"anyOf": [{"type": "string"}, dataset_schema]}
    properties["connections"]["additionalProperties"] = {"anyOf": [{"type": "string"}, connection_schema]}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **file_schema,
        "title": "runner workflow",
        "definitions": definitions,
    }


def _widen_schema(schema: Any, allows_templates: bool) -> Any:
    """Return `schema` with numbers and booleans allowed for strings, because an editor parses unquoted scalars.

    With `allows_templates`, every nested value may also be a template.
    """
    if not isinstance(schema, dict):
        return schema
    widened = {keyword: value for keyword, value in schema.items() if keyword != "title"}
    if widened.get("type") == "string" and "enum" not in widened:
        widened["type"] = ["string", "number", "boolean"]
    for keyword in {"items", "additionalProperties"} & widened.keys():
        widened[keyword] = _widen_value_schema(widened[keyword], allows_templates)
    if "anyOf" in widened:
        widened["anyOf"] = [_widen_schema(alternative, allows_templates) for alternative in widened["anyOf"]]
    if "properties" in widened:
        widened["properties"] = {
            name: _widen_value_schema(value, allows_templates) for name, value in widened["properties"].items()
        }
    return widened


def _widen_value_schema(schema: Any, allows_templates: bool) -> Any:
    if not allows_templates or not isinstance(schema, dict):
        return _widen_schema(schema, allows_templates)
    annotations = {keyword: schema[keyword] for keyword in ("description", "default") if keyword in schema}
    constraints = {keyword: value for keyword, value in schema.items() if keyword not in annotations}
    return {**annotations, "anyOf": [_widen_schema(constraints, allows_templates), _TEMPLATE_REFERENCE]}
