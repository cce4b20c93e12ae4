"""Provides the empty table that a query reads when a source has no rows for the run."""

from collections.abc import Iterator

import pyarrow as pa
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.batch.projection import ALL_COLUMNS, Projection
from connectors.batch.provenance import RowNumberProvenance
from connectors.interfaces import InMemoryPartition, Partition, ScanRequest, Source
from connectors.types.column import Column, ColumnEncoding, SourceColumnType
from runner.engine.plan.context import TaskContext
from runner.engine.plan.operator import MapOperator


class EmptySource(Source):
    is_remote = is_serializable = True

    def plan_partitions(self, request: ScanRequest) -> Iterator[Partition]:
        yield InMemoryPartition([Batch({}, pa.arange(0, 0), RowNumberProvenance("no file"), has_dynamic_schema=True)])


class DropAllRows(MapOperator):
    """Drops every row and keeps the columns."""

    def get_required_columns(self, downstream: Projection) -> Projection:
        return ALL_COLUMNS

    def apply(self, batch: Batch, context: TaskContext) -> Batch:
        empty = batch.slice(0, 0)
        return replace(
            empty, columns=empty.map_columns(lambda _, column: _to_text_column(column)), has_dynamic_schema=True
        )


def _to_text_column(column: Column) -> Column:
    """Return an empty text column that keeps the type of `column` for queries. Nested and JSON columns are unchanged.

    Untyped text can be compared with any literal, so an expression that is valid for another file does not fail here.
    """
    type_ = column.values.type
    if pa.types.is_nested(type_) or type_ == pa.json_():
        return column
    if type_ in (pa.string(), pa.null()):
        return Column(pa.array([], pa.string()), ColumnEncoding.TEXT)
    source_type = SourceColumnType("", "", preferred_type=type_)
    return Column(pa.array([], pa.string()), ColumnEncoding.TEXT, source_type=source_type, inferred_type=type_)
