"""Turns the spilled members of a database sink into the tables of a load."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.databases.load import SNAPSHOT_MODES, LoadMode, TableData
from connectors.databases.row_filter import RowFilter
from connectors.errors import RunnerError
from connectors.grouping import group_by
from connectors.threshold import Threshold
from connectors.types.column import ColumnEncoding
from runner.actions.context import PlanningContext
from runner.actions.write_guards import WriteGuard
from runner.dataset.dataset import Member
from runner.dataset.increments import IncrementalInfo
from runner.dataset.naming import qualify_table_name
from runner.engine.plan.nodes import Spill
from runner.engine.plan.results import Results
from runner.engine.spill.blocks import SpilledData
from runner.engine.spill.schema_groups import unify_statistics
from runner.engine.spill.statistics import SchemaStatistics


class TableInput(Struct, frozen=True):
    """One member of a database sink, with its config."""

    member: Member
    spill: Spill
    table: str
    schema: str | None
    mode: LoadMode
    key: tuple[str, ...]
    allow_empty: bool
    has_shared_name: bool
    max_delete: Threshold | None
    replace_where: RowFilter | None
    deleted_keys: TableData | None = None
    method: str | None = None
    """It and `deleted_keys` are set when the increment of a mirror is reconciled."""


def build_table_data(context: PlanningContext[Any], inputs: Sequence[TableInput], results: Results) -> list[TableData]:
    """Return one table for each table name. Several inputs with one name are files of one source."""
    spills = [results.get_spilled_data(table_input.spill) for table_input in inputs]
    schema_groups = [table_input.member.schema_group for table_input in inputs]
    statistics = unify_statistics([spill.statistics for spill in spills], schema_groups)
    has_increments = inputs[0].mode in SNAPSHOT_MODES and any(
        table_input.member.increment and table_input.member.increment.is_partial for table_input in inputs
    )
    is_sink_empty = not has_increments and not any(spill.row_count for spill in spills)
    tables = []
    for indices in group_by(range(len(inputs)), lambda index: inputs[index].table).values():
        blocks = [block for index in indices for block in spills[index].blocks]
        merged = (
            SchemaStatistics.merge_all(statistics[index] for index in indices)
            if indices[1:]
            else statistics[indices[0]]
        )
        group = [inputs[index] for index in indices]
        tables.append(_build_table(context, group, SpilledData(blocks, merged), is_sink_empty=is_sink_empty))
    return _qualify_enums(tables, {table_input.table: table_input.member.schema for table_input in inputs})


def _qualify_enums(tables: Sequence[TableData], source_schemas: Mapping[str, str]) -> list[TableData]:
    """Prefix enums that have equal names and different labels with the source schema of their table."""
    enums = {
        (source_type.sql_type.removesuffix("[]"), source_type.enum_labels)
        for table in tables
        for _, source_type in table.columns.values()
        if source_type and source_type.enum_labels
    }
    name_counts = Counter(name for name, _ in enums)
    qualified_tables = []
    for table in tables:
        columns, schema = dict(table.columns), source_schemas[table.name]
        for name, (type_, source) in table.columns.items():
            if schema and source and source.enum_labels and name_counts[source.sql_type.removesuffix("[]")] > 1:
                columns[name] = type_, replace(source, sql_type=qualify_table_name(schema, source.sql_type))
        qualified_tables.append(replace(table, columns=columns))
    return qualified_tables


def _build_table(
    context: PlanningContext[Any], inputs: Sequence[TableInput], spill: SpilledData, *, is_sink_empty: bool
) -> TableData:
    first, statistics = inputs[0], spill.statistics
    if spill.row_count and not statistics.columns:
        raise RunnerError("the rows have no fields at all, so they cannot become a table.", location=first.member.label)
    if any(table_input.replace_where != first.replace_where for table_input in inputs):
        raise RunnerError(
            f'the members that go to "{first.table}" have different values of "replace_where". '
            "Use one expression that matches the rows of all of them.",
            config_path=("replace_where",),
        )
    for message in statistics.describe_missing_columns():
        context.add_warning(message)

    def read_batches(types: Mapping[str, pa.DataType | None]) -> Iterator[Batch]:
        for block in spill.blocks:
            yield from block.read_with_schema(types, statistics.canonical_names)

    members = [table_input.member for table_input in inputs]
    increment = _combine_increments(members)
    has_no_data = is_sink_empty or all(member.source and member.source.is_zero_bytes for member in members)
    guard = WriteGuard(
        mode=first.mode,
        # The state may have been created after the table's last append, so its last run id proves nothing here.
        increment=increment and replace(increment, last_run_id=increment.last_run_id and ""),
        state=context.run.state,
        is_empty=has_no_data if first.mode in ("replace", *SNAPSHOT_MODES) else not spill.row_count,
        allow_empty=first.allow_empty,
        has_shared_name=first.has_shared_name,
    )
    columns = statistics.columns.items()
    table = TableData(
        name=first.table,
        columns={name: (column.type, column.source_type) for name, column in columns},
        row_count=spill.row_count,
        read_batches=read_batches,
        key=first.key,
        warnings={name: warning for name, column in columns if (warning := column.describe_mismatch(name))},
        find_violation=guard.find_violation,
        is_partial=guard.is_partial,
        max_delete=first.max_delete,
        replace_where=first.replace_where,
        deleted_keys=first.deleted_keys,
        method=first.method,
        sparse_columns=[
            name
            for name, column in columns
            if column.is_sparse and (increment or column.encoding is not ColumnEncoding.JSON)
        ],
    )
    if not increment or not spill.row_count:
        return table
    has_earlier_rows = increment.is_resumed or (increment.has_earlier_members and first.has_shared_name)
    return replace(
        table,
        must_exist=has_earlier_rows and not context.is_named_after_run(),
        check_merge_key=partial(_check_merge, increment, statistics),
    )


def _combine_increments(members: Sequence[Member]) -> IncrementalInfo | None:
    increments = [member.increment for member in members if member.increment]
    return IncrementalInfo.combine_increments(increments) if len(increments) > 1 else next(iter(increments), None)


def _check_merge(increment: IncrementalInfo, statistics: SchemaStatistics, key: Sequence[str]) -> str | None:
    """Returns why a merge of `increment` by `key` would depend on how the input is divided among runs."""
    for rule in increment.rules:
        if violation := rule.check_merge_key(key):
            return violation
    for name, column in statistics.columns.items():
        if column.is_dropped_later and any(rule.drops_rows for rule in increment.rules):
            return (
                f'{column.absent_from} has no column "{name}", so its rows would replace those of earlier files '
                "with NULL there. To keep the values, load the files in separate runs. To store NULL, list the "
                "columns in a select action."
            )
    return None
