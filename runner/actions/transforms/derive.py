from pydantic import Field

from runner.actions.base import RowTransform
from runner.actions.config_types import Expression, Name
from runner.engine.operators.derive import DeriveColumns
from runner.engine.plan.operator import MapOperator


class Derive(RowTransform):
    """Adds or overwrites fields. Every expression is evaluated on the input row.

    An overwritten table column stays NOT NULL if its expression cannot return nil. It takes the type of the new values,
    which may not fit the original type. An existing destination table keeps its definition.
    """

    example = "fields:\n  total: amount * 1.2\n  label: upper(label)"
    bound_keys = ("fields",)

    fields: dict[Name, Expression] = Field(min_length=1, description="A map of field names to expressions.")

    def create_operator(self) -> MapOperator:
        return DeriveColumns(self.fields)

    def get_inferred_columns(self) -> frozenset[str]:
        return frozenset(name for expression in self.fields.values() for name in expression.inferred_columns)
