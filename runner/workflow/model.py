"""The pydantic models of a workflow file, excluding the `config` of each action."""

import datetime as dt
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator

from connectors.errors import suggest_name
from runner.actions.base import ConfigModel
from runner.actions.config_types import Name, Names

_CRON_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def _validate_action_name(name: str) -> str:
    if not name.replace("-", "a").replace("_", "a").isalnum():
        raise ValueError(f'"{name}" is not a valid name. Use letters, digits, "-" and "_".')
    return name


ActionName = Annotated[str, AfterValidator(_validate_action_name)]


class Cron(ConfigModel):
    pattern: str = Field(description="Five cron fields, or `@hourly`, `@daily`, `@weekly`, `@monthly` or `@yearly`.")
    timezone: str = Field("UTC", description="An IANA time zone name, such as `Europe/Berlin`.")

    @field_validator("pattern")
    @classmethod
    def _validate_pattern(cls, pattern: str) -> str:
        from cronsim import CronSim, CronSimError

        fields = _CRON_ALIASES.get(pattern.strip(), pattern)
        try:
            if len(fields.split()) != 5:
                raise CronSimError("not five fields")
            next(CronSim(fields, dt.datetime.now(dt.UTC)))
        except (CronSimError, StopIteration) as error:
            raise ValueError(
                f'"{pattern}" is not a cron pattern ({str(error).lower() or "it matches no time"}). '
                'Write one such as "0 3 * * *" or "@daily".'
            ) from None
        return fields

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        from zoneinfo import ZoneInfo, available_timezones

        try:
            ZoneInfo(name)
        except KeyError, ValueError, OSError:
            suggestion = suggest_name(name, sorted(available_timezones()), lists_names=False)
            raise ValueError(f'there is no time zone "{name}".{suggestion}') from None
        return name


class Trigger(ConfigModel):
    cron: Cron = Field(description="When `runner schedule` runs the workflow.")


class ConnectionEntry(ConfigModel):
    url: Name | None = Field(None, description="A database URL, or the base URL of relative paths in a store.")
    options: dict[str, Any] = Field({}, description="The fsspec storage options of a store.")


class ActionEntry(ConfigModel):
    name: ActionName = Field(description="A unique name made of letters, digits, `-` and `_`.")
    type: str = Field(description="The action type, such as `filter`.")
    connection: Name | None = Field(
        None, description="A name under `connections`, a name set as `RUNNER_CONNECTION_<NAME>`, or a URL."
    )
    input: Names | None = Field(
        None, description="The name of an action or a dataset, or a list of names. Defaults to the previous action."
    )
    config: dict[str, Any] = Field({}, description="The settings of the action type.")


class WorkflowFile(ConfigModel):
    name: Name = Field(description="The workflow name, which identifies its state and history.")
    description: str | None = Field(None, description="A description of the workflow.")
    params: dict[str, Any] = Field(
        {}, description="Maps param names to defaults; null means required. `-p name=value` sets a param."
    )
    connections: dict[str, Any] = Field(
        {}, description="Maps connection names to `{url}` for a database or `{options}` for a store."
    )
    datasets: dict[ActionName, Any] = Field(
        {}, description="Maps dataset names to a path or an `object_store_source` config. Unused datasets are not read."
    )
    trigger: Trigger | None = Field(None, description="The schedule of the workflow.")
    actions: list[Any] = Field(
        min_length=1, description="The list of actions. Their dependencies determine the execution order."
    )
