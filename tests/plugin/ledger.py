"""A ledger is a directory of Parquet segments, with a manifest that lists the segments of each commit."""

import json
import os
import uuid
from pathlib import Path
from typing import Literal

import pyarrow.parquet as pq
from msgspec import Struct

from runner import plugin


def read_manifest(directory):
    path = Path(directory, "manifest.json")
    return json.loads(path.read_text()) if path.exists() else []


class ReadLedger(plugin.Action):
    """Reads a ledger as one table."""

    takes_input = "no"

    path: str

    def plan(self, context):
        directory = Path(context.base_directory, self.path).resolve()
        segments = [directory / name for commit in read_manifest(directory) for name in commit["segments"]]
        if not segments:
            raise plugin.create_config_error(f"{directory} is not a ledger. Check the path.", "path")
        scan = plugin.Scan(action=context.action, source=LedgerSource(segments))
        reads = plugin.SourceReads(tables=[("ledger", str(directory))], unversioned_plans=[scan])
        return plugin.ActionPlan(plugin.Dataset([plugin.Member.from_table(directory.name, scan)]), reads=[reads])


class LedgerSource(plugin.Source, Struct, dict=True):
    segments: list[Path]

    def plan_partitions(self, request):
        return map(SegmentPartition, self.segments)


class SegmentPartition(Struct):
    path: Path

    def read(self):
        yield plugin.Batch.from_table(pq.read_table(self.path), plugin.RowNumberProvenance(self.path.name))


class WriteLedger(plugin.Action):
    """Writes its one member to a ledger."""

    is_sink = True

    path: str
    mode: Literal["replace", "append"]
    allow_empty: bool = False

    def plan(self, context):
        if len(context.dataset.members) != 1:
            raise plugin.RunnerError('a ledger takes one member. Use "combine" on the source.')
        (member,) = plugin.infer_member_types(context.action, context.dataset.members, plugin.INFER_ALL_TYPES)
        sink = LedgerSink(context, member, str(Path(context.base_directory, self.path).resolve()), self)
        return plugin.ActionPlan(context.dataset, sinks=[sink])

    @classmethod
    def create_committer(cls, context):
        return LedgerCommitter()


class SegmentOutput(plugin.Output, Struct, dict=True):
    directory: str
    commit_id: str

    def prepare_batch(self, batch):
        return batch.to_table()

    def open_writer(self):
        return SegmentWriter(self, [])


class SegmentWriter(Struct):
    output: SegmentOutput
    names: list[str]

    def write(self, tables):
        os.makedirs(self.output.directory, exist_ok=True)
        for table in tables:
            self.names.append(f"{self.output.commit_id}-{len(self.names)}.parquet")
            pq.write_table(table, Path(self.output.directory, self.names[-1]))

    def close(self):
        return self.names


class LedgerCommitter(plugin.Committer):
    def is_committed(self, record):
        return any(commit["id"] == record["id"] for commit in read_manifest(record["directory"]))

    def commit_write(self, record):
        earlier_commits = read_manifest(record["directory"]) if record["mode"] == "append" else []
        staged_manifest = Path(record["directory"], f"{record['id']}.json")
        staged_manifest.write_text(json.dumps([*earlier_commits, record]))
        staged_manifest.replace(staged_manifest.with_name("manifest.json"))

    def discard_staging(self, record):
        if not self.is_committed(record):
            for path in Path(record["directory"]).glob(f"{record['id']}*"):
                path.unlink()


class LedgerSink(LedgerCommitter, plugin.Sink):
    def __init__(self, context, member, directory, config):
        self.context, self.member, self.directory, self.allow_empty = context, member, directory, config.allow_empty
        self.mode = mode = config.mode
        self.record = {"id": uuid.uuid4().hex, "run": context.run.info.id, "directory": directory, "mode": mode}
        self.outputs = [member.plan.write_to(context.action, SegmentOutput(directory, self.record["id"]))]
        self.commit_kind = plugin.CommitKind.TRANSACTIONAL if mode == "append" else plugin.CommitKind.REPEATABLE
        self.destinations = {member.label: directory}
        self.replaced_destinations = [directory] if mode == "replace" else []
        self.appends_on_every_run = mode == "append" and not member.increment

    def begin_write(self):
        return self.record

    def prepare_commit(self, context):
        run, commits = self.context.run, read_manifest(self.directory)
        row_count = context.results.count_rows([self.member.plan])
        destination = plugin.Destination(
            self.directory,
            has_rows=lambda: any(commit["rows"] for commit in commits),
            is_input=lambda: ("ledger", self.directory) in context.input_tables,
            find_run_ids=lambda: [commit["run"] for commit in commits if commit["run"].endswith(run.info.workflow_tag)],
        )
        guard = plugin.WriteGuard(self.mode, self.member.increment, run.state, not row_count, self.allow_empty)
        guard.validate_write(destination)
        context.reports.append(plugin.OutputReport(self.context.action, self.directory, row_count, mode=self.mode))
        (segments,) = context.results.get_writer_results(self.outputs[0])
        return {**self.record, "segments": segments, "rows": row_count}
