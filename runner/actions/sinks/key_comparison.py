"""Compares the keys of a mirror's destination with those of its source, to find the deleted rows."""

from collections.abc import Iterator, Mapping
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.databases.key_bitmaps import IntegerKey, compare_integer_keys
from connectors.databases.source import TableSource
from connectors.types.column import Column, ColumnEncoding
from runner.engine.operators.duckdb_runtime import open_duckdb
from runner.engine.operators.equality_keys import EqualityKeys
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.context import TaskContext
from runner.engine.spill.blocks import SpilledData
from runner.engine.spill.statistics import ColumnStatistics

MAX_DELETED_KEY_COUNT = 1_000_000
"""Deleted keys are held in memory. If there are more, the whole table is read."""

_MISSING_ROWS = "the destination lacks rows that have not changed"
_MISSING_ROW_NUMBER, _INVALID_ROW_NUMBER = -1, -2
_DIFFERENCES_QUERY = """
SELECT CASE
    WHEN {has_null} OR source_count > 1 OR destination_count > 1 THEN {invalid_row_number}
    WHEN source_count = 1 THEN {missing_row_number}
    ELSE row_number
END AS n
FROM (
    SELECT {keys}, count(*) FILTER (origin = 1) AS source_count, count(*) FILTER (origin = 2) AS destination_count,
        count(*) FILTER (origin = 3) AS change_count, max(n) AS row_number
    FROM (FROM source UNION ALL FROM destination UNION ALL FROM changes) GROUP BY {keys}
)
WHERE {has_null} OR source_count != 1 OR destination_count > 1 OR destination_count + change_count = 0
LIMIT {limit}
"""


class FullReadRequiredError(Exception):
    """An increment and deleted keys cannot update the table. The message is the cause."""


class KeyComparison(Struct, frozen=True):
    """Each method returns the keys that only the destination has, or raises `FullReadRequiredError`."""

    types: Mapping[str, pa.DataType | None]
    """The destination's type of each key column, by the input's names. None if the column has no fixed type."""
    changes: SpilledData
    """The rows of the increment."""

    def compare_bitmaps(self, source: TableSource, destination: TableSource, row_count: int) -> list[Batch] | None:
        """Compare the primary keys on the servers. `source` has `row_count` rows. Returns None if that cannot work."""
        source_key = IntegerKey.from_scan(source.session, source.scan)
        destination_key = source_key and IntegerKey.from_scan(destination.session, destination.scan)
        if not source_key or not destination_key:
            return None
        differences = compare_integer_keys(
            source_key, destination_key, row_count=row_count, max_difference_count=MAX_DELETED_KEY_COUNT
        )
        if differences is None:
            return None
        (new_keys, deleted_keys), (name,) = differences, self.types
        batches = _read_keys(self.changes, {name: pa.int64()})
        if sum(pc.is_in(new_keys, batch.columns[name].values).true_count for batch in batches) < len(new_keys):
            raise FullReadRequiredError(_MISSING_ROWS)
        return [destination.scan.create_batch({name: Column(deleted_keys)}, len(deleted_keys), None)]

    def compare_spills(self, source: SpilledData, destination: SpilledData, config: ExecutionConfig) -> list[Batch]:
        """Compare all keys of `source` and `destination` under the memory limit of `config`."""
        if not source.row_count:  # The guard against an empty input applies only to a full read.
            raise FullReadRequiredError("the input has no rows")
        row_numbers = self._find_differences(source, destination, config)
        if len(row_numbers) > MAX_DELETED_KEY_COUNT:
            raise FullReadRequiredError(f"more than {MAX_DELETED_KEY_COUNT:,} keys differ")
        min_row_number = pc.min(row_numbers).as_py()
        if min_row_number == _INVALID_ROW_NUMBER:
            raise FullReadRequiredError("a key is null or repeated")
        if min_row_number == _MISSING_ROW_NUMBER:
            raise FullReadRequiredError(_MISSING_ROWS)
        deleted_keys, start_row = [], 0
        for batch in _read_keys(destination, self.types):
            end_row = start_row + len(batch)
            is_in_batch = pc.and_(pc.greater_equal(row_numbers, start_row), pc.less(row_numbers, end_row))
            is_deleted = pc.is_in(pa.arange(start_row, end_row), row_numbers.filter(is_in_batch))
            deleted_keys.append(batch.filter(is_deleted))
            start_row = end_row
        return deleted_keys

    def _find_differences(self, source: SpilledData, destination: SpilledData, config: ExecutionConfig) -> pa.Array:
        """Return the row number in `destination` of each deleted key, and a negative number for any other mismatch."""
        from connectors.duckdb_client import ReplayableArrowStream

        keys = [f"k{index}" for index in range(len(self.types))]
        query = _DIFFERENCES_QUERY.format(
            keys=", ".join(keys),
            has_null=" OR ".join(f"{key} IS NULL" for key in keys),
            missing_row_number=_MISSING_ROW_NUMBER,
            invalid_row_number=_INVALID_ROW_NUMBER,
            limit=MAX_DELETED_KEY_COUNT + 1,
        )
        types = {name: type_ or _choose_type(source.statistics.columns[name]) for name, type_ in self.types.items()}
        spills = {"source": source, "destination": destination, "changes": self.changes}
        empty_columns = {name: Column(pa.array([], type_)) for name, type_ in types.items()}
        schema = _encode_keys(next(source.read_batches()).slice(0, 0).with_columns(empty_columns), 0, 0).schema
        streams = {
            name: ReplayableArrowStream(schema, partial(_read_encoded_keys, spill, types, origin))
            for origin, (name, spill) in enumerate(spills.items(), 1)
        }
        with open_duckdb(config) as connection:
            for name, stream in streams.items():
                connection.register(name, stream)
            try:
                return connection.sql(query).to_arrow_table()["n"].combine_chunks()
            except Exception as error:
                if any(stream.error for stream in streams.values()):
                    raise FullReadRequiredError("a key does not fit the type of its column") from error
                raise


def _choose_type(source_column: ColumnStatistics) -> pa.DataType:
    """Return the type in which keys are compared if the destination's column has none."""
    if source_column.encoding is ColumnEncoding.JSON:
        raise FullReadRequiredError("a key column has no fixed type")
    return pa.string() if source_column.encoding is ColumnEncoding.TEXT else source_column.type


def _read_keys(spill: SpilledData, types: Mapping[str, pa.DataType | None]) -> Iterator[Batch]:
    for block in spill.blocks:
        yield from block.read_with_schema(types, spill.statistics.canonical_names)


def _read_encoded_keys(spill: SpilledData, types: Mapping[str, pa.DataType], origin: int) -> Iterator[pa.Table]:
    start_row = 0
    for batch in filter(len, _read_keys(spill, types)):
        yield _encode_keys(batch, origin, start_row)
        start_row += len(batch)


def _encode_keys(batch: Batch, origin: int, start_row: int) -> pa.Table:
    """Return columns that DuckDB compares exactly, with `origin` and the row number `n`."""
    keys = EqualityKeys(None, has_stable_schema=True).compute_keys(batch, TaskContext())
    columns = {f"k{index}": values for index, values in enumerate(keys)}
    origins = pa.repeat(pa.scalar(origin, pa.int8()), len(batch))
    return pa.table({**columns, "origin": origins, "n": pa.arange(start_row, start_row + len(batch))})
