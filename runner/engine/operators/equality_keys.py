"""Computes keys that are equal if and only if the values are equal, for `dedupe` and uniqueness checks."""

from collections.abc import Sequence

import pyarrow as pa
from msgspec import Struct

from connectors.batch.batch import Batch, attribute_errors_to_column
from connectors.batch.projection import ALL_COLUMNS, Projection
from connectors.errors import ConfigPath
from connectors.types import arrays
from connectors.types.column import Column, ColumnEncoding
from runner.engine.operators.field_tracking import track_expected_fields
from runner.engine.operators.key_encoding import encode_row_key
from runner.engine.operators.key_paths import extract_key_column, project_key_columns, resolve_key_paths
from runner.engine.operators.row_selection import KeyOperator
from runner.engine.plan.context import TaskContext
from runner.engine.plan.properties import PlanProperties
from runner.expressions.coercion import is_nil, to_canonical_json, to_operand

_DIRECTLY_COMPARABLE_TYPES = (pa.string(), pa.binary(), pa.bool_(), pa.float64(), pa.date32())


class EqualityKeys(KeyOperator, Struct, frozen=True, dict=True):
    names: Sequence[str] | None
    """The key fields, or None to compare entire rows."""
    config_path: ConfigPath = ()
    has_stable_schema: bool = False
    """Whether every batch has the same columns and types, so that values can be compared without encoding."""

    @staticmethod
    def from_properties(
        names: Sequence[str] | None, properties: PlanProperties, config_path: ConfigPath
    ) -> EqualityKeys:
        return EqualityKeys(names, config_path, properties.has_stable_types and properties.has_fixed_columns)

    @property
    def releases_gil(self) -> bool:
        return self.has_stable_schema and self.names is not None

    def get_required_columns(self, downstream: Projection) -> Projection:
        return ALL_COLUMNS if self.names is None else project_key_columns(self.names)

    def compute_keys(self, batch: Batch, context: TaskContext) -> Sequence[pa.Array]:
        if self.names is None and self.has_stable_schema:
            return list(batch.map_columns(lambda _, column: self._encode_column(to_operand(column))).values())
        if self.names is None:
            return [encode_row_key(batch)]
        track_expected_fields(resolve_key_paths(batch, self.names), batch, context, self.config_path)
        keys = []
        for name in self.names:
            with attribute_errors_to_column(name):
                keys.append(self._encode_column(extract_key_column(batch, name)))
        return keys

    def _encode_column(self, column: Column) -> pa.Array:
        values = column.values
        if self.has_stable_schema and column.encoding is not ColumnEncoding.JSON:
            if values.type in _DIRECTLY_COMPARABLE_TYPES or pa.types.is_integer(values.type):
                return values
            if pa.types.is_timestamp(values.type):
                return values.view(pa.int64())
        return arrays.mask_values(is_nil(column), to_canonical_json(column))
