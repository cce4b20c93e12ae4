"""Runs DuckDB queries over spilled tables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import duckdb
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from connectors import duckdb_client
from connectors.batch.batch import group_batches
from connectors.batch.projection import Projection
from connectors.errors import RunnerError, suggest_name
from connectors.interfaces import InMemoryPartition, Partition
from runner.engine.operators.duckdb_runtime import open_duckdb
from runner.engine.operators.sql_parser import SelectStatement
from runner.engine.operators.sql_results import ResultAnnotator
from runner.engine.operators.type_inference import INFER_ALL_TYPES
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.context import TaskContext
from runner.engine.plan.operator import BlockingOperator
from runner.engine.prefetch import prefetch_items
from runner.engine.spill.blocks import SpilledData
from runner.engine.spill.schema_groups import SchemaGroup, unify_statistics

_PREFETCH_BATCH_COUNT = 4


class RunQueries(BlockingOperator, Struct, dict=True):
    tables: Sequence[str]
    schema_groups: Sequence[SchemaGroup]
    member_names: Sequence[str]
    queries: Sequence[tuple[int, str, SelectStatement]]
    """The index in the config, the name and the statement of each query."""
    is_incremental: bool
    are_resumed: Sequence[bool | None]
    """For each table: whether an earlier run has read rows of it, or None if it is not incremental."""

    inference_options = INFER_ALL_TYPES
    produces_rows_on_driver = True

    def get_required_columns(self, index: int, downstream: Sequence[Projection]) -> Projection:
        projection = Projection()
        for _, _, select in self.queries:
            if self.tables[index].lower() in select.tables:
                projection |= select.projection
        return projection

    def execute(
        self, spills: Sequence[SpilledData], config: ExecutionConfig, context: TaskContext
    ) -> Sequence[Iterable[Partition]]:
        unified = unify_statistics([spill.statistics for spill in spills], self.schema_groups)
        spills = [replace(spill, statistics=statistics) for spill, statistics in zip(spills, unified, strict=True)]
        for spill in spills:
            for warning in spill.statistics.list_warnings():
                context.add_warning(warning)
        return [self._run_query(*query, spills, config) for query in self.queries]

    def _run_query(
        self, index: int, name: str, select: SelectStatement, spills: Sequence[SpilledData], config: ExecutionConfig
    ) -> Iterator[Partition]:
        inputs = {
            table: spill for table, spill in zip(self.tables, spills, strict=True) if table.lower() in select.tables
        }
        scans = {table: _create_scan(table, spill, select, inputs) for table, spill in inputs.items()}
        try:
            with open_duckdb(config) as connection:
                connection.execute("SET enable_external_access = false")
                for table, scan in scans.items():
                    connection.register(table, scan)
                sql, parameters = duckdb_client.bind_statement(connection, select.text)
                connection.execute("SET lock_configuration = true")
                relation = connection.sql(sql, params=parameters or None)
                if self._is_empty_increment(inputs):  # An aggregate of no rows must not overwrite an earlier result.
                    relation = relation.limit(0)
                annotator = ResultAnnotator(
                    [spill.statistics for spill in inputs.values()],
                    select.redefined_names,
                    builds_structs=select.builds_structs,
                )
                row_bytes = sum(spill.row_bytes for spill in inputs.values())
                result_batches = duckdb_client.iter_result_batches(relation, f'query "{name}"', row_bytes)
                batches = map(annotator.annotate_batch, result_batches)
                yield from map(InMemoryPartition, group_batches(batches, config.partitioning.block_bytes))
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            scan_error = next((scan.error for scan in scans.values() if scan.error), None)
            raise scan_error or RunnerError(
                self._describe_error(error, select), location=f'query "{name}"', config_path=("queries", index, "query")
            ) from error

    def _is_empty_increment(self, inputs: Mapping[str, SpilledData]) -> bool:
        """Return whether `inputs` has incremental tables, and all of them are resumed and have no new rows."""
        are_empty = [
            is_resumed and not inputs[table].row_count
            for table, is_resumed in zip(self.tables, self.are_resumed, strict=True)
            if table in inputs and is_resumed is not None
        ]
        return bool(are_empty) and all(are_empty)

    def _describe_error(self, error: Exception, select: SelectStatement) -> str:
        """Return DuckDB's message for `error`, or for an unknown table, a message that explains table naming."""
        message = duckdb_client.describe_duckdb_error(error)
        missing_table = next((table for table in select.tables if f"name {table} does" in message.lower()), None)
        if missing_table is None or not isinstance(error, duckdb.CatalogException):
            return message
        message = (
            f'there is no table "{missing_table}" in the input.{suggest_name(missing_table, self.member_names)} '
            f'Tables are named after files; set "combine: {missing_table}" on a source to read its files as one table.'
        )
        if self.is_incremental:
            message += ' Until its first file exists, that source also needs "columns", such as {id: BIGINT}.'
        return message


def _create_scan(
    table: str, spill: SpilledData, select: SelectStatement, inputs: Mapping[str, SpilledData]
) -> duckdb_client.ReplayableArrowStream:
    """Return `spill` as a stream for DuckDB. Raises RunnerError for column names that SQL cannot distinguish."""
    types = {
        name: duckdb_client.to_duckdb_compatible_type(column_stats.type)
        for name, column_stats in spill.statistics.columns.items()
    }
    for name, inferred_type in spill.statistics.irregular_types.items():
        if inferred_type.is_ambiguous and name.lower() not in select.computed_names:
            types[name] = pa.json_()
    if _has_name_collision(pa.struct(types)):
        raise RunnerError(
            "a column name or nested key is empty, or differs from another only by letter case, which SQL does not "
            "support. Rename it, or pin the column as JSON.",
            location=table,
        )
    types |= dict.fromkeys(_find_filtered_keys(spill, select, inputs), pa.null())
    types = types or {"_runner_row": pa.bool_()}
    for name, column_stats in spill.statistics.columns.items():
        if column_stats.inferred_type and column_stats.inferred_type.kind == "null" and not column_stats.preferred_type:
            types[name] = pa.null()  # DuckDB coerces a null column to any type that the query requires.
    return duckdb_client.ReplayableArrowStream(
        pa.schema(types), lambda: prefetch_items(_read_tables(spill, types), _PREFETCH_BATCH_COUNT)
    )


def _find_filtered_keys(spill: SpilledData, select: SelectStatement, inputs: Mapping[str, SpilledData]) -> list[str]:
    """Return the JSON keys that `select` may reference, but that no row of `spill` has after a filter."""
    if not (batch := next(spill.read_batches())).has_dynamic_schema:
        return []
    present_names = {name.lower() for name in spill.statistics.columns}
    projection = select.projection
    if spill.row_count:
        names = replace(projection, all_columns=False).select_columns(batch.header)
    else:
        input_names = {name.lower() for table in inputs.values() for name in table.statistics.columns}
        resolved_names = input_names | select.tables | select.aliases
        names = projection.select_columns(batch.header)
        names += sorted(name for name in projection.names if name.lower() not in resolved_names)
    # Of names that differ only by case, the first is kept, at the position of the last.
    missing_names = {name.lower(): name for name in reversed(names) if name and name.lower() not in present_names}
    return list(reversed(missing_names.values()))


def _has_name_collision(type_: pa.DataType) -> bool:
    """Return whether a field name at any depth of `type_` is empty, or equals a sibling's when case is ignored."""
    fields = [type_.field(index) for index in range(type_.num_fields)]
    distinct_names = {field.name.lower() for field in fields if field.name}
    return len(distinct_names) < len(fields) or any(_has_name_collision(field.type) for field in fields)


def _read_tables(spill: SpilledData, types: dict[str, pa.DataType]) -> Iterator[pa.Table]:
    non_null_types = {name: type_ for name, type_ in types.items() if type_ != pa.null()}
    for block in spill.blocks:
        for batch in block.read_with_schema(non_null_types, spill.statistics.canonical_names):
            batch.apply_with_error_location(
                lambda rows: rows.map_columns(lambda _, column: duckdb_client.validate_interval_precision(column))
            )
            yield pa.table(
                {name: batch.columns[name].values if name in non_null_types else pa.nulls(len(batch)) for name in types}
            )
