"""The registry of action types, imported on first use. Plugins use the entry-point group `runner.actions`."""

import re
from importlib import import_module
from typing import TYPE_CHECKING, Any

from connectors.errors import RunnerError, suggest_name, summarize_error

if TYPE_CHECKING:
    from runner.actions.base import Action

BUILT_IN_ACTIONS = {
    "object_store_source": "sources.object_store:ObjectStoreSource",
    "database_source": "sources.database:DatabaseSource",
    "split": "transforms.split:Split",
    "filter": "transforms.filter:Filter",
    "derive": "transforms.derive:Derive",
    "select": "transforms.select:Select",
    "rename": "transforms.rename:Rename",
    "flat_map": "transforms.flat_map:FlatMap",
    "map_batches": "transforms.map_batches:MapBatches",
    "dedupe": "transforms.dedupe:Dedupe",
    "sql": "transforms.sql:Sql",
    "subset": "transforms.subset:Subset",
    "check": "transforms.check:Check",
    "workflow": "transforms.workflow:ChildWorkflow",
    "object_store_sink": "sinks.object_store:ObjectStoreSink",
    "database_sink": "sinks.database:DatabaseSink",
}
_DATABASE_NAME_PATTERN = (
    "postgres|pg|mysql|maria|sqlite|duckdb|mssql|sqlserver|oracle|snowflake|bigquery|databricks|redshift"
    "|db|database|table"
)
_STORE_NAME_PATTERN = "s3|gcs|gs|azure|blob|file|local|http|csv|json|parquet|object|bucket|folder"


def _find_entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry_point.name: entry_point for entry_point in entry_points(group="runner.actions")}


def list_action_types() -> list[str]:
    return [*BUILT_IN_ACTIONS, *sorted(_find_entry_points().keys() - BUILT_IN_ACTIONS.keys())]


def load_action_class(type_name: str) -> type[Action]:
    """Import and return the class of the action type `type_name`. Raises `RunnerError` if that fails."""
    from runner.actions.base import Action

    if type_name in BUILT_IN_ACTIONS:
        module_name, class_name = BUILT_IN_ACTIONS[type_name].split(":")
        action_class = getattr(import_module(f"{__name__}.{module_name}"), class_name)
    elif entry_point := _find_entry_points().get(type_name):
        try:
            action_class = entry_point.load()
        except Exception as error:
            raise RunnerError(
                f'the package that adds "{type_name}" cannot be loaded: {summarize_error(error)}. Install it again.'
            ) from error
    else:
        hint = _suggest_action_type(type_name.lower()) or suggest_name(type_name, list_action_types())
        raise RunnerError(f'there is no action type "{type_name}".{hint}')
    if not (isinstance(action_class, type) and issubclass(action_class, Action)):
        raise RunnerError(f'the entry point "{type_name}" is not a subclass of runner.plugin.Action.')
    return action_class


def _suggest_action_type(type_name: str) -> str:
    """Return a hint for a `type_name` in the style of other tools, such as `s3_sink`, or "" if there is none."""
    if type_name in ("map", "python"):
        return ' Use "flat_map" to call Python for each row, or "derive" for expressions.'
    if type_name.startswith("gretel"):
        return ' There are no model actions. Call your own model from "flat_map" or "map_batches".'
    if re.search("sink|dest|writ|target|output", type_name):
        role = "sink"
    elif re.search("source|read|input", type_name):
        role = "source"
    else:
        return ""
    if re.search(f"(^|_)({_DATABASE_NAME_PATTERN})", type_name):
        return f' Use "database_{role}", with the database\'s URL as its connection.'
    if re.search(f"(^|_)({_STORE_NAME_PATTERN})", type_name):
        return f' Use "object_store_{role}", with a path or a URL such as s3://bucket/prefix.'
    return ""
