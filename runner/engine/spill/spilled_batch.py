"""A spilled batch, with the typed values that type inference has already parsed."""

from collections.abc import Iterator, Mapping
from functools import cache

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.types.cast import cast_losslessly
from connectors.types.column import Column, ColumnEncoding
from connectors.types.format import format_as_json


class SpilledBatch(Struct, frozen=True):
    batch: Batch
    typed_values: dict[str, pa.Array]
    """Columns cast to the type inferred from this batch alone, which is usually also the final type."""
    typed_only_names: frozenset[str]
    """The JSON columns whose text is not stored, because it can be regenerated from `typed_values`."""

    def cast_column(self, name: str, target: pa.DataType | None) -> Column:
        """Return the column `name` cast to `target`. It stays uncast if `target` is None or it is uninferred JSON."""
        column, typed = self.batch.columns[name], self.typed_values.get(name)
        if typed is not None and target is not None and typed.type == target:
            return column.with_typed_values(typed)
        if name in self.typed_only_names:
            column = column.with_values(format_as_json(typed))
        if target is None or (column.encoding is ColumnEncoding.JSON and typed is None and len(column)):
            return column
        if typed is not None and typed.type == pa.bool_() and pa.types.is_integer(target):
            column = column.with_typed_values(typed)  # Some databases store booleans as 0 and 1.
        converted = self.batch.with_columns({name: column}).apply_with_error_location(
            lambda rows: rows.map_columns(lambda _, source_column: cast_losslessly(source_column, target))
        )
        return column.with_typed_values(converted[name])

    def cast_to_schema(self, types: Mapping[str, pa.DataType | None], canonical_names: Mapping[str, str]) -> Batch:
        """Return the batch with exactly the columns of `types`. Missing columns are null, and None means no cast.

        `canonical_names` maps case variants of a column name to the name in `types`.
        """
        stored_names = {canonical_names.get(name, name): name for name in self.batch.columns}
        get_nulls = cache(lambda type_: Column(pa.nulls(len(self.batch), type_ or pa.null())))
        columns = {
            name: self.cast_column(stored_names[name], target) if name in stored_names else get_nulls(target)
            for name, target in types.items()
        }
        return replace(self.batch, columns=columns, json_records=None, has_dynamic_schema=False)

    def split_rows(self, row_count: int) -> Iterator[SpilledBatch]:
        if len(self.batch) <= row_count:
            yield self
            return
        for start in range(0, len(self.batch), row_count):
            typed = {name: values.slice(start, row_count) for name, values in self.typed_values.items()}
            yield SpilledBatch(self.batch.slice(start, row_count), typed, self.typed_only_names)

    def annotate_types(self, types: Mapping[str, pa.DataType | None], canonical_names: Mapping[str, str]) -> Batch:
        """Return the batch with each column's `inferred_type` set from `types`, and its values unchanged."""
        columns = self.batch.map_columns(
            lambda name, column: replace(column, inferred_type=types.get(canonical_names.get(name, name)))
        )
        return replace(self.batch, columns=columns)
