"""Writes the records that a source cannot read to a rejects file."""

import posixpath
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from msgspec.structs import replace
from pydantic import Field

from connectors.batch.batch import Batch
from connectors.batch.projection import Projection
from connectors.files.writer import StagingArea
from connectors.formats.json.records import encode_json_objects
from connectors.interfaces import Destination
from connectors.redaction import redact
from connectors.storage.base import Store
from connectors.storage.compression import detect_compression
from connectors.storage.file import StoredFile
from connectors.threshold import Threshold
from connectors.types.arrays import get_data_buffer
from connectors.types.column import Column
from runner.actions.base import ConfigModel, create_config_error
from runner.actions.config_types import CountOrPercentage, Name
from runner.actions.context import PlanningContext
from runner.actions.file_commit import FileCommitRecord, StagedFileSink
from runner.actions.sink import CommitContext, OutputReport
from runner.actions.write_guards import WriteGuard
from runner.dataset.dataset import Member
from runner.engine.plan.context import TaskContext
from runner.engine.plan.nodes import RowNode
from runner.engine.plan.operator import MapOperator


class _ExtractRejectedRecords(MapOperator):
    def get_required_columns(self, downstream: Projection) -> Projection:
        return Projection()

    def apply(self, batch: Batch, context: TaskContext) -> Batch:
        records = batch.rejected_records
        fields = {
            "place": [record.location for record in records],
            "reason": [record.reason for record in records],
            "text": [record.text for record in records],
        }
        columns = {name: Column(pa.array(values, pa.string())) for name, values in fields.items()}
        return Batch(columns, pa.arange(0, len(batch.rejected_records)), batch.provenance)


class Rejects(ConfigModel):
    path: Name = Field(
        description=(
            "A JSONL file with each rejected record's `place`, `reason` and `text`. An incremental source appends "
            "to it."
        )
    )
    max: CountOrPercentage | None = Field(
        None,
        description=(
            'Fail if more records are rejected: a count, or a percentage such as `"1%"`. By default, fail only if '
            "no record can be read."
        ),
    )

    def get_identity(self, context: PlanningContext[Any]) -> str:
        store, path = context.connection.locate_path(self.path, context.base_directory)
        return store.get_identity(path)

    def create_sink(
        self, context: PlanningContext[Any], members: Sequence[Member], *, is_incremental: bool
    ) -> RejectsSink:
        store, path = context.connection.locate_path(self.path, context.base_directory)
        plans = [member.plan for member in members if not member.read_error]
        return RejectsSink(context, store, path, plans, self.max, keeps_earlier_records=is_incremental)


class RejectsSink(StagedFileSink):
    def __init__(
        self,
        context: PlanningContext[Any],
        store: Store,
        path: str,
        plans: Sequence[RowNode],
        threshold: Threshold | None,
        *,
        keeps_earlier_records: bool,
    ) -> None:
        super().__init__(context, store, posixpath.dirname(path))
        self._path, self._url, self._plans, self._threshold = path, store.get_url(path), plans, threshold
        self._keeps_earlier_records = keeps_earlier_records
        self.rejected_plans = [plan.append_operator(context.action, _ExtractRejectedRecords()) for plan in plans]
        self.outputs = self._spills = [plan.spill_rows(context.action) for plan in self.rejected_plans]
        self.replaced_destinations = [self._url]

    def prepare_commit(self, context: CommitContext) -> FileCommitRecord:
        is_input = partial(context.input_files.contains_path, self.store, self._path)
        guard = WriteGuard("replace", None, self.context.run.state, is_empty=False)
        guard.validate_write(Destination(self._url, has_rows=lambda: False, is_input=is_input), ("rejects", "path"))
        results = context.results
        batches = (
            batch for spill in self._spills for batch in results.get_spilled_data(spill).read_batches() if len(batch)
        )
        rejected_count, valid_count = results.count_rows(self.rejected_plans), results.count_rows(self._plans)
        summary = f"{rejected_count:,} of {rejected_count + valid_count:,} records"
        if self._is_above_threshold(rejected_count, valid_count):
            location, reason, _ = (column.values[0] for column in next(batches).columns.values())
            raise create_config_error(
                f"{summary} cannot be read, more than {self._threshold or 'is plausible'}. "
                f"The first: {location}: {reason}",
                "rejects",
            )
        if rejected_count:
            self.context.add_warning(f"{summary} could not be read, and are in {redact(self._url)}.")
        staged_path, size_bytes = self._stage_records(batches)
        context.reports.append(OutputReport(self.context.action, self._url, rejected_count, size_bytes, "rejects"))
        return replace(self.begin_write(), moves=[(staged_path, self._path)])

    def _is_above_threshold(self, rejected_count: int, valid_count: int) -> bool:
        if self._threshold:
            return rejected_count > self._threshold.to_count(rejected_count + valid_count)
        return rejected_count > 0 and not valid_count

    def _stage_records(self, batches: Iterable[Batch]) -> tuple[str, int]:
        """Return the path and the size of the staged file."""
        staged_path, stream = StagingArea(self.store, self.staging_directory).create_file(
            detect_compression(self._path)
        )
        if self._keeps_earlier_records and (info := self.store.get_file_info(self._path)):
            with StoredFile(self.store, info, posixpath.basename(self._path)).open() as earlier_records:
                stream.write(earlier_records.read())
        for batch in batches:
            stream.write(get_data_buffer(encode_json_objects(batch, "\n")))
        stream.close()
        return staged_path, stream.written_bytes
