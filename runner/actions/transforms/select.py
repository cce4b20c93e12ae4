from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from connectors.batch.batch import match_name
from connectors.errors import suggest_name
from runner.actions.base import RowTransform, create_config_error
from runner.actions.config_types import Name, Names
from runner.engine.operators.select import ExcludeAndRename, SelectColumns
from runner.engine.plan.operator import MapOperator


def _split_names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


class Select(RowTransform):
    """Selects, drops, reorders and renames fields.

    A primary or foreign key is renamed with its columns, and removed if one of them is dropped.
    """

    example = "fields: [id, text, label]\nrename: {label: category}"

    fields: Annotated[Names, BeforeValidator(_split_names)] = Field(
        ["*"],
        description='The fields to keep: a list, a comma-separated string, or `"*"`. A missing field becomes null.',
    )
    exclude: Annotated[Names, BeforeValidator(_split_names)] | None = Field(None, description="The fields to drop.")
    rename: dict[str, Name] = Field({}, description="A map of old names to new names.")

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if not self.model_fields_set & {"fields", "exclude", "rename"}:
            raise create_config_error('set "fields", "exclude" or "rename".')
        if self.fields == ["*"]:
            return self
        for config_key, listed_names in (("exclude", self.exclude or ()), ("rename", self.rename)):
            for name in listed_names:
                if name not in self.fields:
                    hint = suggest_name(name, self.fields)
                    raise create_config_error(f'"{name}" is not among "fields".{hint}', config_key)
        output_names = list(filter(None, map(self.rename_column, self.fields)))
        for index, name in enumerate(self.fields):
            if name in ("", "*") or output_names.count(self.rename_column(name) or "") > 1:
                raise create_config_error(
                    f'"{name}" cannot be listed here: each field needs a name of its own, and "*" stands alone.',
                    "fields",
                    index,
                )
        return self

    def create_operator(self) -> MapOperator:
        exclude = self.exclude or []
        if self.fields == ["*"]:
            return ExcludeAndRename(exclude, self.rename)
        return SelectColumns({name: self.rename.get(name, name) for name in self.fields if name not in exclude})

    def rename_column(self, column: str) -> str | None:
        selected_name = column if self.fields == ["*"] else match_name(column, self.fields)
        if selected_name is None or match_name(selected_name, self.exclude or ()):
            return None
        return self.rename.get(match_name(selected_name, self.rename) or "", selected_name)
