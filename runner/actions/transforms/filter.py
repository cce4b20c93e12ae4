from pydantic import Field

from runner.actions.base import RowTransform
from runner.actions.config_types import Expression
from runner.engine.operators.filter import FilterRows
from runner.engine.plan.operator import MapOperator


class Filter(RowTransform):
    """Keeps the rows for which an expression is true."""

    example = 'expression: amount > 10 and label in ["refund", "billing"]'

    expression: Expression = Field(description="A row is kept if this is true, and dropped if it is false or nil.")

    def create_operator(self) -> MapOperator:
        return FilterRows(self.expression)

    def get_inferred_columns(self) -> frozenset[str]:
        return self.expression.inferred_columns
