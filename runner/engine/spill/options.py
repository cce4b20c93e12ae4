"""Prepares batches for a spill."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch, find_first_present_row
from connectors.batch.projection import ALL_COLUMNS, Projection
from connectors.types.column import ColumnEncoding
from connectors.types.inferred_type import InferredType
from runner.engine.spill.spilled_batch import SpilledBatch
from runner.engine.spill.statistics import InferenceOptions, SchemaStatistics, compute_statistics


class SpillOptions(Struct, frozen=True):
    projection: Projection = ALL_COLUMNS
    inference_options: InferenceOptions | None = None
    keeps_json_text: bool = True
    """Whether a consumer may need nested JSON exactly as it was written, including its whitespace."""

    @property
    def extracts_all_keys(self) -> bool:
        return self.inference_options is not None and self.inference_options.names is None

    def prepare_batch(self, batch: Batch) -> tuple[SpilledBatch, SchemaStatistics]:
        """Return what is stored of `batch`, and the statistics of its columns."""
        if self.extracts_all_keys:
            batch = batch.materialize_columns()
            names = self.projection.select_columns(batch.present_names)
            if batch.has_dynamic_schema:  # This order does not depend on the batch boundaries.
                names.sort(key=lambda name: find_first_present_row(batch.columns[name]))
            batch = replace(batch, columns={name: batch.columns[name] for name in names})
        statistics, typed_values = SchemaStatistics(), dict[str, pa.Array]()
        if self.inference_options:
            statistics, typed_values = compute_statistics(batch, self.inference_options)
        typed_only_names = frozenset(
            name
            for name, values in typed_values.items()
            if batch.columns[name].encoding is ColumnEncoding.JSON
            and self._can_drop_text(values, statistics.columns[name].inferred_type)
        )
        columns = batch.columns | {
            name: batch.columns[name].with_values(pa.nulls(len(batch))) for name in typed_only_names
        }
        stored = replace(batch, columns=columns, rejected_records=(), warnings=())
        return SpilledBatch(stored, typed_values, typed_only_names), statistics

    def _can_drop_text(self, values: pa.Array, inferred_type: InferredType | None) -> bool:
        """Return whether `values` can replace a column's JSON text in the spill, which about halves its size."""
        if values.type == pa.string():
            return True
        return not self.keeps_json_text and _can_restore_json(values.drop_null(), inferred_type)


def _can_restore_json(values: pa.Array, inferred_type: Any, *, is_nested: bool = False) -> bool:
    """Return whether formatting the struct or list `values` as JSON reproduces the original values.

    It does not if a null may have been an absent key, or if a double without a fraction may have been an integer.
    NaN and infinity cannot be formatted as JSON.
    """
    if values.null_count:
        return False
    if pa.types.is_struct(values.type):
        fields = zip(values.flatten(), inferred_type.children.values(), strict=False)
        return all(_can_restore_json(field_values, field_type, is_nested=True) for field_values, field_type in fields)
    if pa.types.is_list(values.type):
        return _can_restore_json(values.flatten(), inferred_type.children[""], is_nested=True)
    if not is_nested:
        return False
    if values.type == pa.float64():
        has_no_integers = inferred_type.digits.all_have_point or not pc.equal(pc.floor(values), values).true_count
        return has_no_integers and not pc.is_finite(values).false_count
    return values.type in (pa.string(), pa.int64(), pa.bool_())
