"""The conditions of the check action."""

from typing import Self

from pydantic import Field, model_validator

from runner.actions.base import ConfigModel, create_config_error
from runner.actions.config_types import CountOrPercentage, Expression, Names


class RowCount(ConfigModel):
    min: int | None = Field(None, ge=0, description="The minimum row count of each member.")
    max: int | None = Field(None, ge=0, description="The maximum row count of each member.")
    max_drop: CountOrPercentage | None = Field(
        None,
        description=(
            "The maximum decrease in the row count of a member, or of all members, since the last successful run."
        ),
    )


class Condition(ConfigModel):
    not_null: Names | None = Field(None, description="Fields that must not be missing or null.")
    unique: Names | None = Field(
        None, description="Fields whose combined values must be unique within a member. Rows with a null are ignored."
    )
    expression: Expression | None = Field(
        None, description="An expression that must be true for every row. A nil result fails."
    )
    rows: RowCount | None = Field(None, description="Bounds on the row count.")
    relationships: bool | None = Field(
        None, description="Require that every primary key is unique and every foreign key references an existing row."
    )
    disjoint: Names | None = Field(
        None, description="Fields whose combined values must not occur in two parts of a split."
    )

    @model_validator(mode="after")
    def _validate_single_kind(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise create_config_error(
                f"each check is an item of its own, with one of: {', '.join(Condition.model_fields)}."
            )
        return self

    @property
    def label(self) -> str:
        (kind,) = self.model_fields_set
        value = getattr(self, kind)
        if isinstance(value, list):
            return f"{kind}: {', '.join(value)}"
        return f"{kind}: {value.text}" if kind == "expression" else kind
