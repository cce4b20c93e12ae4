"""Restores the metadata that DuckDB drops from a query result: JSON structure and Arrow field metadata."""

from collections.abc import Collection, Sequence

import pyarrow as pa
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.types.column import Column, ColumnEncoding
from connectors.types.format import to_json
from connectors.types.inferred_type import InferredType
from runner.engine.spill.statistics import ColumnStatistics, SchemaStatistics


class ResultAnnotator:
    """Matches result columns to input columns: by name if the query returns them unchanged, and otherwise by type."""

    def __init__(
        self, inputs: Sequence[SchemaStatistics], redefined_names: Collection[str], *, builds_structs: bool
    ) -> None:
        """`builds_structs` disables matching by type, because a new struct may have the same type as an input."""
        self._input_columns: dict[str, list[ColumnStatistics]] = {}
        self._json_types: dict[pa.DataType, InferredType] = {}
        for statistics in inputs:
            for name, column_stats in statistics.columns.items():
                if name.lower() not in redefined_names:
                    self._input_columns.setdefault(name, []).append(column_stats)
            if not builds_structs:
                for json_type in statistics.irregular_types.values():
                    self._index_json_type(json_type)

    def annotate_batch(self, batch: Batch) -> Batch:
        return replace(batch, columns=batch.map_columns(self._annotate_column))

    def _index_json_type(self, json_type: InferredType) -> None:
        if json_type.children:
            self._json_types[json_type.type] = self._json_types.get(json_type.type, json_type) | json_type
        for child in json_type.children.values():
            self._index_json_type(child)

    def _annotate_column(self, name: str, column: Column) -> Column:
        candidates, type_ = self._input_columns.get(name, []), column.values.type
        if len(candidates) != 1:
            return replace(column, json_type=self._find_json_type(type_))
        (column_stats,) = candidates
        inferred_type = column_stats.inferred_type
        if type_ == pa.json_() and inferred_type and inferred_type.is_ambiguous:
            return Column(to_json(column), ColumnEncoding.JSON)  # DuckDB has returned the input text unchanged.
        if column_stats.type != type_:
            return replace(column, json_type=self._find_json_type(type_))
        is_padded = column_stats.encoding is ColumnEncoding.JSON and inferred_type and inferred_type.is_irregular
        field_info = column_stats.field and replace(column_stats.field, nullable=True)  # An outer join adds nulls.
        return replace(column, field_info=field_info, json_type=inferred_type if is_padded else None)

    def _find_json_type(self, type_: pa.DataType) -> InferredType | None:
        """Return the JSON structure of the input values that have `type_`, or that are nested in it."""
        if not self._json_types or type_ in self._json_types:
            return self._json_types.get(type_)
        children = {}
        for index in range(type_.num_fields):
            field = type_.field(index)
            if json_type := self._find_json_type(field.type):
                key = field.name if pa.types.is_struct(type_) else ""
                children[key] = replace(json_type, has_absent=False)
        return InferredType("typed", children=children) if children else None
