"""Completes the increment of a mirror: finds the deleted keys, or reads the whole table if that is not enough."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from hashlib import sha256
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from connectors.batch.batch import Batch, match_name
from connectors.databases.load import TableData
from connectors.databases.model import ColumnInfo, TableName, TableScan
from connectors.databases.session import Session
from connectors.databases.source import TableSource
from connectors.databases.url import DatabaseUrl
from runner.actions.action_plan import ExecuteOutputs, Reconciliation
from runner.actions.base import create_config_error
from runner.actions.context import PlanningContext
from runner.actions.earlier_appends import StateReader
from runner.actions.sinks.key_comparison import FullReadRequiredError, KeyComparison
from runner.actions.sinks.table_data import TableInput
from runner.actions.sinks.table_sink import format_table_destination
from runner.actions.sources.incremental_table import IncrementalTableSource
from runner.engine.operators.select import SelectColumns
from runner.engine.operators.type_inference import INFER_ALL_TYPES
from runner.engine.plan.logical_plan import LogicalPlan, sort_topologically
from runner.engine.plan.nodes import LogicalNode, Map, RowNode, Scan, Spill
from runner.engine.plan.results import Results
from runner.engine.spill.blocks import SpilledData
from runner.engine.spill.spilled_batch import SpilledBatch

_MISSING_TABLE = "the destination table is missing"


def plan_reconciliations(
    context: PlanningContext[Any], url: DatabaseUrl, inputs: list[TableInput], last_writers: LastWriters
) -> Iterator[Reconciliation]:
    """Yield a function for each increment in `inputs`, which replaces it in that list by the completed input."""

    def complete_input(index: int, mirror: _IncrementalMirror, results: Results, execute: ExecuteOutputs) -> None:
        inputs[index] = mirror.complete_input(results, execute)

    for index, table_input in enumerate(inputs):
        if table_input.member.increment:
            yield partial(complete_input, index, _IncrementalMirror(context, url, table_input, last_writers))
        else:
            last_writers.record_writer(format_table_destination(url, table_input.table, table_input.schema), "")


class LastWriters:
    """The digest of the incremental mirror that last wrote each table. A source's state does not show other writers."""

    def __init__(self, state: StateReader) -> None:
        self._state = state
        self.state_updates: dict[str, Callable[[Results], Any]] = {}

    def record_writer(self, destination: str, digest: str) -> bool:
        """Record the writer of `destination`, and return whether it is the last one. A full read has no `digest`."""
        key = f"mirror-{_compute_digest(destination)}"
        is_unchanged: bool = (self._state.load_state(key, lock=False) or {}).get("digest", "") == digest
        if not is_unchanged:
            self.state_updates[key] = lambda results: {"digest": digest}
        return is_unchanged


class _IncrementalMirror:
    """One table that a mirror loads from an incremental source."""

    def __init__(
        self, context: PlanningContext[Any], url: DatabaseUrl, table_input: TableInput, last_writers: LastWriters
    ) -> None:
        """Raises `RunnerError` if the whole input cannot be read again."""
        self._context, self._url, self._input = context, url, table_input
        member = table_input.member
        self._primary_key = context.dataset.relationships.primary.get(member.name, ())
        self._nodes = sort_topologically([member.plan])
        sources = [source for node in self._nodes if (source := _find_incremental_source(node))]
        if not sources or (member.increment and member.increment.is_computed):
            raise create_config_error(
                f'"mode: mirror" cannot find the rows that were deleted from "{member.label}", because it comes from '
                f"{'a sql action on an increment' if sources else 'an incremental source that is not a database'}. "
                'Remove "incremental" from the source, or use "mode: merge".',
                "mode",
            )
        self._source = sources[0]
        self._operators = [node.operator for node in self._nodes if isinstance(node, Map)]
        self._full_read_cause = self._record_definition(last_writers)
        if self._full_read_cause and self._source.is_only_mirrored:
            self._source.discard_state()  # The first execution then reads all rows, so checks see them too.

    def complete_input(self, results: Results, execute: ExecuteOutputs) -> TableInput:
        """Return the input with its deleted keys, or with all rows. The source's snapshot must still be open."""
        table_input, increment, cause = self._input, self._input.member.increment, self._full_read_cause
        assert increment
        if not self._source.previous_state:
            cause = cause or "another mirror of the source needs all rows"
        if not cause:
            try:
                deleted_keys = self._find_deleted_keys(results.get_spilled_data(table_input.spill), execute)
                return replace(table_input, deleted_keys=deleted_keys, method="incremental")
            except FullReadRequiredError as error:
                cause = str(error)
        if self._source.previous_state:
            results.writer_results.update(execute([_read_all_rows(table_input.spill)]).writer_results)
        member = replace(table_input.member, increment=replace(increment, is_partial=False, is_resumed=False))
        return replace(table_input, member=member, method=f"full: {cause}")

    def _record_definition(self, last_writers: LastWriters) -> str | None:
        """Add a digest of how the rows are computed to the next state. Return the cause of a full read."""
        source, table_input = self._source, self._input
        destination = format_table_destination(self._url, table_input.table, table_input.schema)
        for node in self._nodes:
            if not isinstance(node, Scan) and not (isinstance(node, Map) and node.operator.fingerprint):
                last_writers.record_writer(destination, "")
                return f'the action "{node.action}" needs all rows'
        fingerprints = [source.fingerprint, *(operator.fingerprint for operator in self._operators)]
        digest = _compute_digest([destination, table_input.key, fingerprints])
        source.mirror_digests.append(digest)
        is_last_writer = last_writers.record_writer(destination, digest)
        if not source.previous_state:
            return "the source is read from the beginning"
        if not is_last_writer or digest not in source.previous_state.mirror_digests:
            return "a column, an action or a value in an expression has changed"
        return None

    def _find_deleted_keys(self, changes: SpilledData, execute: ExecuteOutputs) -> TableData:
        if self._url.file_path and not os.path.exists(self._url.file_path):
            raise FullReadRequiredError(_MISSING_TABLE)
        with closing(Session(self._url)) as session:
            with session.connection.translate_errors("read"):
                worker_count = self._context.run.config.worker_count
                session.reader.configure_reads(row_security=True, max_connections=None, worker_count=worker_count)
                scan = _describe_table(session, TableName(self._input.table, self._input.schema))
            if scan is None:
                raise FullReadRequiredError(_MISSING_TABLE)
            key = self._match_key(scan, list(changes.statistics.columns))
            comparison = KeyComparison({name: info.type for name, info in key.items()}, changes)
            batches = self._compare_keys(comparison, TableSource(session, scan), key, execute)

        def read_batches(types: Mapping[str, pa.DataType | None]) -> Iterator[Batch]:
            return (SpilledBatch(batch, {}, frozenset()).cast_to_schema(types, {}) for batch in batches)

        columns = {name: (info.type or pa.string(), info.source_type) for name, info in key.items()}
        return TableData(self._input.table, columns, sum(map(len, batches)), read_batches)

    def _match_key(self, destination: TableScan, input_names: Sequence[str]) -> dict[str, ColumnInfo]:
        """Return the columns of `destination` by which the load matches rows, by the input's names."""
        table_columns = {info.name: info for info in destination.columns}
        columns = {}
        for name in input_names:
            if not (table_name := match_name(name, table_columns)):
                raise FullReadRequiredError(f'the destination has no column "{name}"')
            columns[name] = table_columns[table_name]
        key_names = [match_name(name, columns) for name in self._input.key or destination.key or self._primary_key]
        if not key_names or None in key_names:
            raise FullReadRequiredError("the rows have no key")
        return {name: columns[name] for name in key_names if name}

    def _compare_keys(
        self,
        comparison: KeyComparison,
        destination: TableSource,
        key: Mapping[str, ColumnInfo],
        execute: ExecuteOutputs,
    ) -> list[Batch]:
        action, source = self._context.action, self._source.full_source
        is_primary_key = [info.name for info in key.values()] == list(destination.scan.key)
        if is_primary_key and list(map(self._find_source_column, key)) == list(source.scan.key):
            batches = comparison.compare_bitmaps(source, destination, self._source.summary.row_count)
            if batches is not None:
                return batches
        destination_rows = Scan(action=action, source=destination)
        source_keys = _read_all_rows(self._spill_columns(self._input.member.plan, {name: name for name in key}))
        destination_keys = self._spill_columns(destination_rows, {info.name: name for name, info in key.items()})
        spills = list(map(execute([source_keys, destination_keys]).get_spilled_data, [source_keys, destination_keys]))
        try:
            return comparison.compare_spills(spills[0], spills[1], self._context.run.config)
        finally:
            for spill in spills:
                spill.delete_blocks()

    def _find_source_column(self, name: str) -> str | None:
        """Return the source column whose value in every row reaches the sink as `name`, or None."""
        for operator in reversed(self._operators):
            if not operator.preserves_rows or not (input_name := operator.find_copied_column(name)):
                return None
            name = input_name
        return match_name(name, self._source.column_kinds)

    def _spill_columns(self, rows: RowNode, names: dict[str, str]) -> Spill:
        action = self._context.action
        return rows.append_operator(action, SelectColumns(names)).spill_rows(action, INFER_ALL_TYPES)


def _compute_digest(value: object) -> str:
    return sha256(ascii(value).encode()).hexdigest()[:20]


def _find_incremental_source(node: LogicalNode) -> IncrementalTableSource | None:
    return node.source if isinstance(node, Scan) and isinstance(node.source, IncrementalTableSource) else None


def _read_all_rows(spill: Spill) -> Spill:
    """Return `spill` with each incremental source above it replaced by its whole table."""

    def replace_source(node: LogicalNode) -> LogicalNode:
        source = _find_incremental_source(node)
        return replace(node, source=source.full_source) if source else node

    return replace(spill, inputs=LogicalPlan(spill.inputs).rewrite_nodes(replace_source).outputs)


def _describe_table(session: Session, table: TableName) -> TableScan | None:
    """Return a scan of the destination `table`, or None if it is missing."""
    catalog = session.catalog
    has_schema = not table.schema or match_name(table.schema, catalog.list_schemas())
    names = catalog.list_tables(table.schema) if has_schema else []
    name = match_name(table.name, names) if catalog.ignores_case else table.name
    if not name or name not in names:
        return None
    table = replace(table, name=name)
    return TableScan(
        table,
        columns=catalog.reflect_columns(table),
        key=catalog.reflect_keys(table.schema, [name]).primary.get(name, ()),
        excludes_child_tables=catalog.has_child_tables(table),
    )
