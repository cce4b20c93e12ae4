"""Detects that a run has the same inputs as the interrupted run that it completed, and must not append them again."""

from zlib import crc32

import pyarrow as pa

from connectors.batch.batch import Batch
from connectors.types.arrays import get_data_buffer, join_strings
from connectors.types.format import to_text
from runner.engine.plan.null_output import NullOutput
from runner.engine.plan.results import Results
from runner.workflow.state_keys import compute_digest
from runner.workflow.workflow_plan import WorkflowPlan

_VALUE_SEPARATOR = "\x1f"


class _ChecksumOutput(NullOutput, frozen=True):
    """Computes checksums of the columns that are read anyway."""

    def prepare_batch(self, batch: Batch) -> str:
        columns = (to_text(column).fill_null("\0").cast(pa.string()) for column in batch.columns.values())
        return " ".join(
            f"{len(strings)}:{crc32(get_data_buffer(join_strings(strings, _VALUE_SEPARATOR)))}" for strings in columns
        )

    def encode_batches(self, prepared: list[str]) -> str:
        return compute_digest(prepared)


class InputFingerprint:
    """Identifies files by their versions, and tables by their rows."""

    def __init__(self, plan: WorkflowPlan) -> None:
        self._plan = plan
        self._is_needed = any(sink.appends_on_every_run for _, sink in plan.sinks)
        executed_ids = {node.id for node in plan.logical_plan.nodes} if self._is_needed else set()
        nodes = (node for reads in plan.reads for node in reads.unversioned_plans if node.id in executed_ids)
        self.outputs = [node.write_to(node.action, _ChecksumOutput()) for node in nodes]

    def compute_digest(self, results: Results) -> str | None:
        """Return None for a run that can safely be repeated. The digest is persisted."""
        if not self._is_needed:
            return None
        files = [f"{file.url} {file.info.version}" for reads in self._plan.reads for file in reads.files]
        checksums = [
            checksum
            for write in self.outputs
            for payloads in results.get_writer_results(write)
            for checksum in payloads
        ]
        return compute_digest([*files, *checksums, *self._plan.destinations.values()])
