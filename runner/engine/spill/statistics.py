"""Per-column statistics for type inference, which are computed per batch and merged."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

import pyarrow as pa
from msgspec import Struct, field
from msgspec.structs import replace

from connectors.batch.batch import Batch, attribute_errors_to_column
from connectors.errors import InvalidValueError, RunnerError, truncate_value
from connectors.limits import MAX_COLUMNS, TOO_MANY_COLUMNS
from connectors.types.cast import cast_column
from connectors.types.column import Column, ColumnEncoding, FieldInfo, SourceColumnType
from connectors.types.infer import infer_column
from connectors.types.inferred_type import InferredType
from connectors.types.type_hints import TypeMismatchSample, get_parse_hint, sample_type_mismatch


class InferenceOptions(Struct, frozen=True):
    """Selects the columns whose types are inferred."""

    encodings: frozenset[ColumnEncoding] = frozenset(ColumnEncoding)
    infers_dates: bool = True
    names: frozenset[str] | None = None
    """If set, only these columns are inferred, and their values are annotated instead of cast."""
    keeps_irregular_json: bool = False
    """Whether a nested column stays JSON if a STRUCT or a list of DOUBLE would pad its values."""


class ColumnStatistics(Struct, frozen=True):
    inferred_type: InferredType | None
    """None if the column is excluded from inference."""
    encoding: ColumnEncoding
    source_name: str
    source_type: SourceColumnType | None = None
    preferred_type: pa.DataType | None = None
    mismatch: TypeMismatchSample = TypeMismatchSample()
    mismatch_row: Batch | None = None
    """The row of the first mismatched value, without columns. It provides the location for the warning."""
    absent_from: str = ""
    """The name of a combined file that lacks the column."""
    is_dropped_later: bool = False
    """Whether a file that lacks the column follows one that has it."""
    is_sparse: bool = False
    """Whether some rows lack the column, and are padded with null."""
    field: FieldInfo | None = None

    @property
    def type(self) -> pa.DataType | None:
        return self.inferred_type and (self.preferred_type or self.inferred_type.type)

    def __or__(self, other: ColumnStatistics) -> ColumnStatistics:
        """Merge with the statistics of later rows. Raises InvalidValueError if the types are incompatible."""
        mismatch_source = max(self, other, key=_rank_mismatch)
        mismatch = replace(
            mismatch_source.mismatch,
            value_count=self.mismatch.value_count + other.mismatch.value_count,
            candidate_count=self.mismatch.candidate_count + other.mismatch.candidate_count,
        )
        return ColumnStatistics(
            inferred_type=self._merge_inferred_types(other),
            encoding=self.encoding,
            source_name=self.source_name,
            source_type=self.source_type,
            preferred_type=self.preferred_type if self.preferred_type == other.preferred_type else None,
            mismatch=mismatch,
            mismatch_row=mismatch_source.mismatch_row,
            absent_from=self.absent_from or other.absent_from,
            is_dropped_later=self.is_dropped_later or other.is_dropped_later,
            is_sparse=self.is_sparse or other.is_sparse,
            field=self.field if self.field == other.field else None,
        )

    def _merge_inferred_types(self, other: ColumnStatistics) -> InferredType | None:
        if not self.inferred_type or not other.inferred_type:
            return self.inferred_type or other.inferred_type
        try:
            return self.inferred_type | other.inferred_type
        except InvalidValueError as error:
            error.location = " and ".join(dict.fromkeys((self.source_name, other.source_name)))
            raise

    def mark_sparse(self) -> ColumnStatistics:
        return self if self.is_sparse else replace(self, is_sparse=True, field=None)

    def describe_mismatch(self, name: str) -> str | None:
        """Return a warning if the column `name` remains text although at least half of its values look typed."""
        if (
            self.mismatch_row is None
            or self.type != pa.string()
            or self.mismatch.candidate_count * 2 < self.mismatch.value_count
        ):
            return None
        if self.source_type:
            hint = "Cast it in a query, or filter out these rows."
        else:
            hint = get_parse_hint(self.mismatch.text, self.mismatch.text_format)
        location, value = self.mismatch_row.format_location(0), truncate_value(self.mismatch.text)
        return f'{location}: column "{name}" stays text because of {value}. {hint}'


def _rank_mismatch(column_stats: ColumnStatistics) -> tuple[bool, bool]:
    """Return a sort key that prefers a mismatch with a location, and then one with candidate values."""
    return column_stats.mismatch_row is not None, bool(column_stats.mismatch.candidate_count)


class SchemaStatistics(Struct, frozen=True, dict=True):
    columns: dict[str, ColumnStatistics] = field(default_factory=dict)
    canonical_names: dict[str, str] = field(default_factory=dict)
    """Maps each column name that differs only by case from one in an earlier file to that earlier name."""
    has_rows: bool = False

    @staticmethod
    def merge_all(schemas: Iterable[SchemaStatistics]) -> SchemaStatistics:
        """Merge `schemas`, which must be in row order.

        Raises RunnerError if a column has incompatible types, or if there are more than `MAX_COLUMNS` columns.
        """
        merger = _SchemaMerger()
        for schema in schemas:
            merger.add_schema(schema)
        return SchemaStatistics(merger.columns, merger.canonical_names, merger.has_rows)

    @cached_property
    def types(self) -> dict[str, pa.DataType | None]:
        return {name: column_stats.type for name, column_stats in self.columns.items()}

    @cached_property
    def operand_types(self) -> dict[str, pa.DataType | None]:
        """Like `types`, but without the columns that have only nulls, which fit an operand of any type."""
        return {
            name: column_stats.type
            for name, column_stats in self.columns.items()
            if column_stats.preferred_type or (column_stats.inferred_type and column_stats.inferred_type.kind != "null")
        }

    def get_types(self, options: InferenceOptions) -> dict[str, pa.DataType | None]:
        json_names = self.irregular_types if options.keeps_irregular_json else ()
        return self.types | dict.fromkeys(json_names, pa.json_())

    @cached_property
    def irregular_types(self) -> dict[str, InferredType]:
        """The types of the nested columns whose JSON values are padded by a cast to that type."""
        return {
            name: column_stats.inferred_type
            for name, column_stats in self.columns.items()
            if column_stats.inferred_type
            and column_stats.inferred_type.children
            and column_stats.inferred_type.is_irregular
        }

    @cached_property
    def annotations(self) -> dict[str, tuple[FieldInfo | None, InferredType | None]]:
        return {
            name: (column_stats.field, self.irregular_types.get(name))
            for name, column_stats in self.columns.items()
            if column_stats.field or name in self.irregular_types
        }

    def list_warnings(self) -> list[str]:
        warnings = (column_stats.describe_mismatch(name) for name, column_stats in self.columns.items())
        return [*filter(None, warnings), *self.describe_missing_columns()]

    def describe_missing_columns(self) -> list[str]:
        return [
            f'{column_stats.absent_from} has no column "{name}", so it is null in those rows.'
            for name, column_stats in self.columns.items()
            if column_stats.absent_from
        ]


class _SchemaMerger:
    """Accumulates the fields of a `SchemaStatistics`."""

    def __init__(self) -> None:
        self.columns: dict[str, ColumnStatistics] = {}
        self.canonical_names: dict[str, str] = {}
        self.has_rows = False

    def add_schema(self, schema: SchemaStatistics) -> None:
        if schema.columns:
            source_name = next(reversed(schema.columns.values())).source_name
            unmatched_names = self._find_unmatched_names(schema)
            self._merge_columns(schema, unmatched_names)
            self._mark_dropped(unmatched_names.values(), source_name)
            if len(self.columns) > MAX_COLUMNS:
                raise RunnerError(TOO_MANY_COLUMNS, location=source_name)
        if schema.has_rows:
            self._mark_missing_as_sparse(schema)
            if not self.has_rows:
                self._apply_json_key_order(schema)
            self.has_rows = True
        self.canonical_names |= {
            variant: self.canonical_names.get(name, name) for variant, name in schema.canonical_names.items()
        }

    def _find_unmatched_names(self, schema: SchemaStatistics) -> dict[str, str]:
        """Return the non-JSON columns that `schema` lacks, keyed by case-folded name. JSON keys are case-sensitive."""
        return {
            name.casefold(): name
            for name in self.columns.keys() - schema.columns.keys()
            if self.columns[name].encoding is not ColumnEncoding.JSON
        }

    def _merge_columns(self, schema: SchemaStatistics, unmatched_names: dict[str, str]) -> None:
        """Merge the columns of `schema`, and remove from `unmatched_names` those that match when case is ignored."""
        first_column = next(iter(self.columns.values()), None)
        for name, column_stats in schema.columns.items():
            is_json = column_stats.encoding is ColumnEncoding.JSON
            if name in self.columns:
                self._merge_column(name, column_stats)
            elif not is_json and name.casefold() in unmatched_names:
                self.canonical_names[name] = unmatched_names.pop(name.casefold())
                self._merge_column(self.canonical_names[name], column_stats)
            else:
                if first_column and not is_json:
                    column_stats = replace(column_stats, absent_from=first_column.source_name)
                self.columns[name] = column_stats.mark_sparse() if self.has_rows else column_stats

    def _merge_column(self, name: str, column_stats: ColumnStatistics) -> None:
        try:
            self.columns[name] |= column_stats
        except InvalidValueError as error:
            if error.column is None:
                error.column = name
            raise error.with_location(error.location) from None

    def _mark_dropped(self, names: Iterable[str], source_name: str) -> None:
        """Record that the file `source_name` lacks the columns `names`, which earlier files have."""
        for name in names:
            absent_from = self.columns[name].absent_from or source_name
            self.columns[name] = replace(self.columns[name], absent_from=absent_from, is_dropped_later=True)

    def _mark_missing_as_sparse(self, schema: SchemaStatistics) -> None:
        present_names = {self.canonical_names.get(name, name) for name in schema.columns}
        for name in self.columns.keys() - present_names:
            self.columns[name] = self.columns[name].mark_sparse()

    def _apply_json_key_order(self, schema: SchemaStatistics) -> None:
        """Move the columns of `schema` to the front if it has JSON keys, which earlier batches without rows lack."""
        if any(column_stats.encoding is ColumnEncoding.JSON for column_stats in schema.columns.values()):
            self.columns = {name: self.columns[name] for name in schema.columns if name in self.columns} | self.columns


def compute_statistics(batch: Batch, options: InferenceOptions) -> tuple[SchemaStatistics, dict[str, pa.Array]]:
    """Return the statistics of `batch`, and its untyped columns cast to the types inferred from this batch alone."""
    columns, typed_values = {}, {}
    selected_names = batch.columns if options.names is None else set(map(batch.find_column_name, options.names))
    for name, column in batch.columns.items():
        if name not in selected_names:
            continue
        if column.encoding not in options.encodings:
            columns[name] = ColumnStatistics(None, column.encoding, batch.provenance.name)
            continue
        with attribute_errors_to_column(name):
            column_stats, values = _analyze_column(column, batch, infers_dates=options.infers_dates)
        is_json = column.encoding is ColumnEncoding.JSON
        is_sparse = column.is_padding or (is_json and bool(column.values.null_count))
        columns[name] = replace(column_stats, is_sparse=is_sparse, field=column.field_info)
        is_converted = is_json or (column.encoding is not ColumnEncoding.TYPED and values.type != pa.string())
        if options.names is None and is_converted:
            typed_values[name] = values
    return SchemaStatistics(columns, has_rows=bool(len(batch))), typed_values


def _analyze_column(column: Column, batch: Batch, *, infers_dates: bool) -> tuple[ColumnStatistics, pa.Array]:
    """Return the statistics and typed values of `column`. The source's preferred type is used if all values fit it."""
    inferred_type, values = infer_column(column, infer_dates=infers_dates)
    column_stats = ColumnStatistics(inferred_type, column.encoding, batch.provenance.name, column.source_type)
    preferred_type = column.source_type.preferred_type if column.source_type else None
    if preferred_type and (infers_dates or not pa.types.is_temporal(preferred_type)):
        with suppress(InvalidValueError):
            return replace(column_stats, preferred_type=preferred_type), cast_column(column, preferred_type)
    if column.encoding is not ColumnEncoding.TEXT:
        return column_stats, values
    if inferred_type.kind != "string":
        value_count = len(values) - values.null_count
        return replace(column_stats, mismatch=TypeMismatchSample(value_count, candidate_count=value_count)), values
    mismatch = sample_type_mismatch(column)
    mismatch_row = None
    if mismatch.row_index is not None:
        mismatch_row = Batch({}, batch.row_indices.take([mismatch.row_index]), batch.provenance)
    return replace(column_stats, mismatch=mismatch, mismatch_row=mismatch_row), values
