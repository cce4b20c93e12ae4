"""Opens DuckDB without extension downloads or host settings, and exchanges Arrow data with it losslessly."""

import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any

import duckdb
import pyarrow as pa

from connectors.batch.batch import Batch, validate_unique_names
from connectors.batch.provenance import RowNumberProvenance
from connectors.errors import InvalidValueError, RunnerError
from connectors.parameterized_text import ParameterizedText, UntypedText, quote_identifier
from connectors.types import arrays
from connectors.types.cast import cast_column
from connectors.types.column import Column
from connectors.types.type_names import from_duckdb

_MAX_BATCH_ROWS = 1 << 14
_TARGET_BATCH_BYTES = 1 << 24


def connect_duckdb(path: str = ":memory:", *, read_only: bool = False, **settings: Any) -> Any:
    isolation_settings = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    connection = duckdb.connect(path, read_only=read_only, config={**isolation_settings, **settings})
    connection.execute("SET GLOBAL timezone = 'UTC'; SET enable_progress_bar = false")
    return connection


def describe_duckdb_error(error: BaseException) -> str:
    lines = str(error).split("\n\nLINE")[0].splitlines()
    return " ".join(line.strip() for line in lines[:3] if line.strip())


def render_statement(query: ParameterizedText) -> tuple[str, dict[str, Any]]:
    return query.render_with_placeholders("${}", quote_identifier)


def bind_statement(connection: Any, query: ParameterizedText) -> tuple[str, dict[str, Any]]:
    """Render `query` like `render_statement`, but bind an untyped fraction as a decimal where a cast would round it.

    Only the unoptimized plan shows those casts. A distinct number of trailing zeros identifies each parameter in it.
    """
    text, values = query.render_with_placeholders("${}", quote_identifier, convert_untyped=UntypedText)
    untyped = {name: str(value) for name, value in values.items() if isinstance(value, UntypedText)}
    values |= untyped
    fractions = {name: value for name, value in untyped.items() if "." in value}
    probes = {name: value.ljust(40 + index, "0") for index, (name, value) in enumerate(fractions.items())}
    if probes:
        connection.execute("PRAGMA disable_optimizer")
        ((_, plan),) = connection.execute(f"EXPLAIN (FORMAT JSON) {text}", values | probes).fetchall()
        connection.execute("PRAGMA enable_optimizer")
        rounded_probes = set(re.findall(r"CAST\('([-.0-9]+)' AS (?:\w*INT|INTEGER|UINTEGER|BIGNUM|DECIMAL)\b", plan))
        values |= {name: Decimal(values[name]) for name, probe in probes.items() if probe in rounded_probes}
    return text, values


class ReplayableArrowStream:
    """An Arrow stream that calls `read_tables` again for each scan by DuckDB."""

    def __init__(self, schema: pa.Schema, read_tables: Callable[[], Iterable[pa.Table]]) -> None:
        self._schema, self._read_tables = schema, read_tables
        self.error: RunnerError | None = None
        """The error that a scan raised. DuckDB propagates only its message."""

    def __arrow_c_schema__(self) -> Any:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return pa.RecordBatchReader.from_batches(self._schema, self._iter_batches()).__arrow_c_stream__()

    def _iter_batches(self) -> Iterator[pa.RecordBatch]:
        try:
            for table in self._read_tables():
                yield from table.to_batches()
        except RunnerError as error:
            self.error = error
            raise


def to_duckdb_compatible_type(type_: pa.DataType) -> pa.DataType:
    """Return the type to cast `type_` to before DuckDB reads it. DuckDB would silently truncate some nanoseconds."""
    if pa.types.is_dictionary(type_):
        return to_duckdb_compatible_type(type_.value_type)
    if pa.types.is_decimal(type_):
        return pa.decimal128(min(38, type_.precision), min(38, type_.scale))
    if pa.types.is_duration(type_):
        return pa.month_day_nano_interval()
    if pa.types.is_timestamp(type_) and type_.tz:
        return pa.timestamp("us", "UTC")
    if pa.types.is_time(type_):
        return pa.time64("us")
    return {
        pa.float16(): pa.float32(),
        pa.null(): pa.string(),
        pa.large_string(): pa.string(),
        pa.large_binary(): pa.binary(),
    }.get(type_, type_)


def validate_interval_precision(column: Column) -> None:
    if pa.types.is_interval(column.values.type) and any(
        interval and interval.nanoseconds % 1000 for interval in column.values.to_pylist()
    ):
        raise InvalidValueError("DuckDB would truncate this interval to microseconds.")


def iter_result_batches(relation: Any, name: str, row_bytes: int = 0) -> Iterator[Batch]:
    """Yield the rows of `relation` in at least one batch. Types that Arrow cannot represent are fetched as strings.

    `row_bytes` is the estimated size of a row, which limits the row count of a batch.
    """
    header = list(relation.columns)
    validate_unique_names(header, name)
    target_types, select_list = {}, []
    for index, (column, type_) in enumerate(zip(header, relation.types, strict=True), 1):
        target_types[column], sql_cast = _choose_result_type(type_)
        select_list.append(f"#{index}{sql_cast} AS c{index}")
    batch_row_count = min(_MAX_BATCH_ROWS, 1 + _TARGET_BATCH_BYTES // (1 + row_bytes))
    reader = relation.project(", ".join(select_list)).to_arrow_reader(batch_row_count)

    def cast_batch(batch: Batch) -> Batch:
        return batch.with_columns(batch.map_columns(lambda key, column: _cast_result_column(column, target_types[key])))

    start_row = 1
    for record_batch in arrays.iter_at_least_one_batch(reader):
        columns = {column: Column(values) for column, values in zip(target_types, record_batch.columns, strict=True)}
        batch = Batch(columns, pa.arange(0, record_batch.num_rows), RowNumberProvenance(name, start_row), header=header)
        yield batch.apply_with_error_location(cast_batch)
        start_row += record_batch.num_rows


def _choose_result_type(type_: Any) -> tuple[pa.DataType | None, str]:
    """Return the Arrow type to cast a column of the DuckDB `type_` to, if any, and the SQL cast to fetch it with."""
    if str(type_) in ("HUGEINT", "UHUGEINT"):
        return pa.decimal128(38, 0), "::VARCHAR"
    if (concrete_type := re.sub('"NULL"(?! )', "VARCHAR", str(type_))) != str(type_):
        return None, f"::{concrete_type}"
    try:
        return from_duckdb(type_), ""
    except KeyError:
        return None, "" if type_.id in ("list", "struct", "map", "array") else "::VARCHAR"


def _cast_result_column(column: Column, target_type: pa.DataType | None) -> Column:
    arrays.validate_finite_dates(column.values)
    return column if target_type is None else Column(cast_column(column, target_type))
