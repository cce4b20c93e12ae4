"""Validates configuration with pydantic, and translates its errors to `RunnerError`."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from connectors.errors import ConfigPath, RunnerError, suggest_name, truncate_value
from runner.workflow.templates.parser import iter_templates

_EXPECTED_TYPES = {
    "string_type": "a string",
    "int_": "a whole number",
    "float_": "a number",
    "finite_number": "a finite number",
    "bool_": "true or false",
    "list_type": "a list",
    "dict_type": "a mapping of keys to values",
    "model_type": "a mapping of keys to values",
}
"""Maps the prefix of a pydantic error type to a description of the expected value."""


class InvalidKeyError(RunnerError):
    """An error that is reported at the position of a key, not of its value."""


def validate_model[M: BaseModel](
    model: type[M], data: Any, context: Mapping[str, Any] | None = None
) -> tuple[M | None, list[RunnerError]]:
    """Validate `data`, and return an instance of `model` or the errors.

    Returns neither if the only invalid values are templates that cannot be rendered yet.
    """
    try:
        return model.model_validate(_drop_null_keys(model, data), context=context), []
    except ValidationError as validation_error:
        errors: dict[ConfigPath, RunnerError] = {}
        for detail in validation_error.errors():
            is_key_error = detail["type"] in ("missing", "extra_forbidden")
            if is_key_error or not _has_templates(detail["input"]):
                path = tuple(_iter_config_path(data, detail["loc"], is_missing=detail["type"] == "missing"))
                errors.setdefault(path, _translate_validation_error(model, detail, path))
        return None, _drop_redundant_errors(errors)


def _drop_redundant_errors(errors: Mapping[ConfigPath, RunnerError]) -> list[RunnerError]:
    """Keep one error per cause: a misspelled key is also reported as missing, and a union fails once per member."""
    suggested_paths = {
        (*path[:-1], error.message.rpartition('Did you mean "')[2][:-2])
        for path, error in errors.items()
        if isinstance(error, InvalidKeyError)
    }
    ancestor_paths = {path[:length] for path in errors for length in range(len(path))}
    redundant_paths = suggested_paths | ancestor_paths
    return [error for path, error in errors.items() if path not in redundant_paths]


def _has_templates(value: Any) -> bool:
    return any(iter_templates(value))


def _drop_null_keys(model: type[BaseModel], data: Any) -> Any:
    """Return `data` without the fields of `model` whose value is null, so that their defaults apply."""
    if isinstance(data, list):
        return [_drop_null_keys(model, item) for item in data]
    if not isinstance(data, dict):
        return data
    annotations = get_field_annotations(model)
    retained = {}
    for key, value in data.items():
        if value is None and key in annotations:
            continue
        nested_model = find_nested_model(annotations.get(key))
        if nested_model and get_origin(annotations[key]) is not dict:
            value = _drop_null_keys(nested_model, value)
        retained[key] = value
    return retained


def get_field_annotations(model: type[BaseModel]) -> dict[str, Any]:
    """Return the type annotation of each field of `model`, by its YAML key."""
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def is_list_annotation(annotation: Any) -> bool:
    """Return whether `annotation` is a list, or a union that includes one."""
    origin = get_origin(annotation)
    if origin is list:
        return True
    return origin is not dict and any(map(is_list_annotation, get_args(annotation)))


def find_nested_model(annotation: Any) -> Any:
    """Return the first pydantic model in `annotation`, or None."""
    if isinstance(annotation, type) and get_origin(annotation) is None and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(find_nested_model, get_args(annotation))), None)


def _iter_config_path(data: Any, location: ConfigPath, *, is_missing: bool) -> Iterator[str | int]:
    """Yield the segments of pydantic's `location`, except for the names of union members, which are not in `data`."""
    for index, segment in enumerate(location):
        is_key = isinstance(data, dict) and segment in data
        is_index = isinstance(data, list) and isinstance(segment, int) and segment < len(data)
        if is_key or is_index:
            data = data[segment]
            yield segment
        elif is_missing and index == len(location) - 1:
            yield segment


def _translate_validation_error(model: Any, detail: Any, path: ConfigPath) -> RunnerError:
    """Convert `detail`, one entry of a pydantic `ValidationError`, to an error at `path`."""
    key = next((segment for segment in reversed(path) if isinstance(segment, str)), "")
    for segment in path[:-1]:
        if isinstance(segment, str):
            model = find_nested_model(get_field_annotations(model).get(segment)) or model
    if detail["type"] == "extra_forbidden":
        suggestion = suggest_name(key, get_field_annotations(model))
        return InvalidKeyError(f'unknown key "{key}".{suggestion}', config_path=path)
    if detail["type"] == "missing":
        return RunnerError(_describe_missing_key(model, key), config_path=path)
    subject = f'"{key}"' if key else "this"
    if detail["type"] == "value_error":
        cause = detail["ctx"]["error"]
        message = getattr(cause, "message", None) or str(cause)
        if not isinstance(cause, RunnerError) and not message.endswith("?"):
            message = message.rstrip(".") + "."
        return RunnerError(
            message.replace("this must", f"{subject} must"), config_path=path + getattr(cause, "config_path", ())
        )
    violation = _describe_violation(detail, get_field_annotations(model).get(key))
    return RunnerError(f"{subject} {violation}", config_path=path)


def _describe_missing_key(model: Any, key: str) -> str:
    for name, field in model.model_fields.items():
        if (field.alias or name) == key and field.description:
            description = field.description.replace("`", '"')
            return f'"{key}" is required. {description}'
    return f'"{key}" is required.'


def _describe_violation(detail: Any, annotation: Any) -> str:
    """Return the rest of a sentence that starts with the key, such as "must not be empty."."""
    error_type, value = detail["type"], detail["input"]
    if error_type == "literal_error":
        choices = [choice.strip("'") for choice in detail["ctx"]["expected"].replace(" or ", ", ").split(", ")]
        return f"cannot be {truncate_value(value)}.{suggest_name(str(value), choices)}"
    for prefix, expected in _EXPECTED_TYPES.items():
        if error_type.startswith(prefix):
            return f"must be {expected}, not {_describe_value(value)}.{_format_type_hint(detail, annotation)}"
    if error_type.endswith("too_short"):
        return "must not be empty."
    requirement = detail["msg"].partition(" ")[2].replace("should", "must")
    return f"{requirement}."


def _describe_value(value: Any) -> str:
    if value is None:
        return "empty"
    if isinstance(value, list):
        return "a list"
    if isinstance(value, dict):
        return "a mapping"
    return truncate_value(value)


def _format_type_hint(detail: Any, annotation: Any) -> str:
    if isinstance(detail["input"], str) and "{{" in detail["input"]:
        return " Templates are written << ... >>."
    if detail["type"] != "list_type":
        return ""
    hint = ' Start each item with "- ".'
    if item_model := find_nested_model(annotation):
        hint += f" An item takes the keys {', '.join(get_field_annotations(item_model))}."
    return hint
