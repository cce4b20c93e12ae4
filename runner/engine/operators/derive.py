"""Computes columns from expressions."""

from functools import partial

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch, match_name, set_column
from connectors.batch.projection import EXTRACT_ALL_KEYS, Projection
from connectors.types.cast import cast_column
from connectors.types.column import NOT_NULL, Column, ColumnEncoding
from runner.engine.operators.field_tracking import track_expected_fields
from runner.engine.plan.context import TaskContext
from runner.engine.plan.operator import MapOperator
from runner.engine.plan.properties import PlanProperties
from runner.expressions.analyzer import Expression, is_never_nil
from runner.expressions.evaluator import evaluate_expression


class DeriveColumns(MapOperator, Struct, frozen=True, dict=True):
    fields: dict[str, Expression]
    config_path = ("fields",)
    preserves_rows = True

    @property
    def fingerprint(self) -> str:
        return repr({name: expression.tree for name, expression in self.fields.items()})

    def find_copied_column(self, name: str) -> str | None:
        return None if name.casefold() in map(str.casefold, self.fields) else name

    def get_required_columns(self, downstream: Projection) -> Projection:
        for expression in self.fields.values():
            downstream |= expression.projection
        return downstream | EXTRACT_ALL_KEYS

    def derive_properties(self, input_properties: PlanProperties) -> PlanProperties:
        pinned_columns = frozenset(filter(self.find_copied_column, input_properties.pinned_columns))
        names = input_properties.column_names
        added_names = (name for name in self.fields if names and not match_name(name, names))
        return replace(input_properties, pinned_columns=pinned_columns, column_names=(*names, *added_names))

    def apply(self, batch: Batch, context: TaskContext) -> Batch:
        batch = batch.materialize_columns()
        is_typed = not batch.has_dynamic_schema and all(
            column.encoding is ColumnEncoding.TYPED for column in batch.columns.values()
        )
        columns = dict(batch.columns)
        for name, expression in self.fields.items():
            column = evaluate_expression(expression.tree, batch)
            track_expected_fields(expression.field_paths, batch, context, ("fields", name))
            if column.encoding is ColumnEncoding.JSON and is_typed:
                column = Column(cast_column(column, pa.json_()))
            elif column.encoding is ColumnEncoding.JSON:
                column = Column(column.values.fill_null("null"), ColumnEncoding.JSON)
            is_not_null = _is_not_null(batch, name) and is_never_nil(expression.tree, partial(_is_not_null, batch))
            source_type = NOT_NULL if is_not_null else None
            set_column(columns, batch.find_column_name(name) or name, replace(column, source_type=source_type))
        return replace(batch, columns=columns)


def _is_not_null(batch: Batch, name: str) -> bool:
    """Return whether the source declares `name` NOT NULL. False for JSON, which can still contain a JSON null."""
    column = batch.find_column(name)
    if column is None or column.encoding is ColumnEncoding.JSON or column.values.type == pa.json_():
        return False
    return column.source_type is not None and not column.source_type.nullable
