"""Drops the rows for which an expression is not true."""

from functools import cached_property

from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.batch.projection import Projection
from connectors.predicate import Predicate
from runner.engine.operators.field_tracking import track_expected_fields
from runner.engine.plan.context import TaskContext
from runner.engine.plan.operator import MapOperator
from runner.expressions.analyzer import Expression
from runner.expressions.evaluator import evaluate_predicate
from runner.expressions.predicates import extract_comparisons


class FilterRows(MapOperator, Struct, frozen=True, dict=True):
    expression: Expression
    config_path = ("expression",)

    @property
    def filter_columns(self) -> Projection:
        return self.expression.projection

    @cached_property
    def predicate(self) -> Predicate:
        return extract_comparisons(self.expression)

    @property
    def fingerprint(self) -> str:
        return repr(self.expression.tree)

    def find_input_column(self, name: str) -> str:
        return name

    def get_required_columns(self, downstream: Projection) -> Projection:
        return downstream.defer_columns() | self.expression.projection

    def apply(self, batch: Batch, context: TaskContext) -> Batch:
        mask = evaluate_predicate(self.expression.tree, batch)
        track_expected_fields(self.expression.field_paths, batch, context, self.config_path)
        return batch.filter(mask).materialize_deferred_columns()
