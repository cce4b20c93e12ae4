"""The sink that writes members as files."""

from collections import Counter
from collections.abc import Sequence, Set
from itertools import chain
from typing import Any, cast

from msgspec.structs import replace

from connectors.batch.projection import ALL_COLUMNS
from connectors.files.naming import build_output_paths
from connectors.files.writer import FileOutput, StagedFile, StagingArea
from connectors.grouping import group_by
from connectors.interfaces import Destination
from connectors.storage.base import FileInfo
from connectors.storage.compression import detect_compression
from runner.actions.base import create_config_error
from runner.actions.context import PlanningContext
from runner.actions.file_commit import FileCommitRecord, StagedFileSink
from runner.actions.sink import CommitContext, OutputReport
from runner.actions.sinks.file_copy import copy_original_file
from runner.actions.sinks.output_directory import OutputDirectory, create_prune_error
from runner.actions.sinks.output_file import OutputFile, has_rows, read_first_batch
from runner.actions.write_guards import WriteGuard
from runner.dataset.dataset import Member
from runner.dataset.plans import InferenceRequest, infer_types
from runner.engine.operators.cast import CastToSchema
from runner.engine.operators.field_tracking import RequireFields
from runner.engine.operators.type_inference import (
    INFER_ALL_TYPES,
    INFER_COLUMN_NAMES,
    INFER_TYPES_FOR_JSON,
    find_inferred_types,
)
from runner.engine.plan.copy_validation import CopyValidationOutput
from runner.engine.plan.nodes import RowNode, Write
from runner.engine.plan.results import Results
from runner.engine.spill.statistics import InferenceOptions

_COPY_HINT = 'To copy the file without reading it, set "format: binary".'


def create_file_sinks(context: PlanningContext[Any], files: Sequence[OutputFile]) -> list[FileSink]:
    """Return one sink for each directory of `files`."""
    groups = group_by(files, lambda file: (file.store, file.directory))
    directories = [OutputDirectory(context, store, path, group) for (store, path), group in groups.items()]
    plans: dict[int, RowNode] = {}
    requests: dict[int, InferenceRequest] = {}
    for directory in directories:
        for file in directory.files:
            if file.options.mode == "append" and file.member.increment:
                file.member.increment.validate_append()
            schema_file = directory.find_schema_file(file)
            if file.is_copy and not schema_file:
                continue
            member = _require_partition_columns(context.action, file)
            if schema_file and (operator := _create_append_cast(file, schema_file)):
                plans[id(file)] = member.plan.append_operator(context.action, operator)
            else:
                requests[id(file)] = InferenceRequest(member, _get_inference_options(file))
    typed_members = infer_types(context.action, list(requests.values()))
    plans |= {key: member.plan for key, member in zip(requests, typed_members, strict=True)}
    return [FileSink(directory, [plans.get(id(file)) for file in directory.files]) for directory in directories]


def _require_partition_columns(action: str, file: OutputFile) -> Member:
    member, names = file.member, file.options.partition_by
    if not names or member.plan.properties.has_fixed_columns:
        return member
    return member.with_plan(member.plan.append_operator(action, RequireFields(names, ("partition_by",))))


def _create_append_cast(file: OutputFile, schema_file: FileInfo) -> CastToSchema | None:
    columns = read_first_batch(file.open_existing(schema_file)).columns
    types = {name: column.values.type if file.is_typed else None for name, column in columns.items()}
    return CastToSchema(types, file.store.get_url(schema_file.path), file.options.partition_by) if types else None


def _get_inference_options(file: OutputFile) -> InferenceOptions:
    if file.is_typed:
        return INFER_ALL_TYPES
    return INFER_COLUMN_NAMES if file.has_fixed_schema else INFER_TYPES_FOR_JSON


class FileSink(StagedFileSink):
    def __init__(self, directory: OutputDirectory, plans: Sequence[RowNode | None]) -> None:
        """`plans` has the rows to encode for each file of `directory`, or None for a file that is copied."""
        super().__init__(directory.context, directory.store, directory.path)
        self._output_directory, self._files = directory, directory.files
        self._writes = {index: self._create_write(index, plan) for index, plan in enumerate(plans) if plan}
        validated_members = [
            file.member for file, plan in zip(self._files, plans, strict=True) if not plan and file.has_row_count
        ]
        self.outputs = [
            *self._writes.values(),
            *(
                member.node.write_to(self.context.action, CopyValidationOutput(ALL_COLUMNS))
                for member in validated_members
            ),
        ]
        self.error_hints = {member.source.action: _COPY_HINT for member in validated_members if member.source}
        self.destinations = {file.member.label: file.url for file in self._files}
        self.replaced_destinations = [
            " by ".join([file.url, *file.options.partition_by])
            for file in self._files
            if file.options.mode == "replace"
        ]
        self.appends_on_every_run = any(
            file.options.mode == "append" and not file.member.increment for file in self._files
        )

    def _get_staging_area(self, file: OutputFile) -> StagingArea:
        return StagingArea(self.store, self.staging_directory, file.get_owner(self.context.run.info))

    def _create_write(self, index: int, plan: RowNode) -> Write:
        file = self._files[index]
        output = FileOutput(
            staging=self._get_staging_area(file),
            format=file.format or "",
            compression=detect_compression(file.name),
            max_rows=file.options.max_rows,
            partition_by=file.options.partition_by,
        )
        return plan.write_to(self.context.action, output)

    def plan_followup(self, results: Results, destinations: Set[str]) -> list[Write]:
        """Write again the files whose inferred types differ from those that the files of their source share."""
        candidates = {}
        for index, write in self._writes.items():
            file = self._files[index]
            is_inferred = file.member.source and file.is_typed and not self._output_directory.find_schema_file(file)
            if is_inferred and (types := find_inferred_types(cast(RowNode, write.inputs[0]), results.context)):
                candidates[index] = file, types
        if not candidates:
            return []
        from runner.actions.sinks.shared_types import plan_shared_types

        rewrites = {
            index: self._create_write(
                index, self._files[index].member.plan.append_operator(self.context.action, operator)
            )
            for index, operator in plan_shared_types(self.context.run.info, destinations, candidates)
        }
        self._writes |= rewrites
        return list(rewrites.values())

    def prepare_commit(self, context: CommitContext) -> FileCommitRecord:
        staged_by_index = self._stage_files(context.results)
        is_sink_empty = not any(map(_has_data, chain.from_iterable(staged_by_index.values())))
        file_counts = Counter(file.path for file in self._files)
        shard_counts: dict[str, Counter[str]] = {}
        appended: list[tuple[OutputFile, StagedFile]] = []
        moves: list[tuple[str, str]] = []
        removals: list[str] = []
        for index, file in enumerate(self._files):
            is_append = file.options.mode == "append"
            staged_files = [staged for staged in staged_by_index[index] if staged.row_count != 0]
            if not staged_files and not is_append:
                staged_files = staged_by_index[index][:1]
            is_sharded = file.options.max_rows or file_counts[file.path] > 1
            counts = shard_counts.setdefault(file.path, Counter()) if is_sharded else None
            paths = build_output_paths(file.path, staged_files, counts, self.context.run.info.id if is_append else None)
            if not is_append:
                removals += self._validate_replace(file, staged_files, paths, context, is_sink_empty=is_sink_empty)
            elif staged_files:
                appended.append((file, staged_files[0]))
                self._create_guard(file, is_empty=False).validate_write(self._output_directory.describe_append(file))
            for staged, path in zip(staged_files, paths, strict=True):
                moves.append((staged.path, path))
                url = self.store.get_url(path)
                context.reports.append(
                    OutputReport(self.context.action, url, staged.row_count, staged.size_bytes, file.options.mode)
                )
        for group in group_by(appended, lambda pair: pair[0].path).values():
            _validate_same_columns(group)
        self.store.validate_target_paths([path for _, path in moves])
        return replace(self.begin_write(), moves=moves, removals=removals)

    def _stage_files(self, results: Results) -> dict[int, list[StagedFile]]:
        """Copy the unchanged files, and return all staged files by the index of their output file."""
        staged_by_index = {
            index: list(chain.from_iterable(results.get_writer_results(write))) for index, write in self._writes.items()
        }
        copies = {index: file for index, file in enumerate(self._files) if index not in staged_by_index}
        source_stores = (file.member.original_file.store for file in copies.values() if file.member.original_file)
        concurrent_store = next((store for store in source_stores if store.is_remote), self.store)
        staged_copies = concurrent_store.map_requests(
            lambda file: [copy_original_file(file, self._get_staging_area(file), results)], list(copies.values())
        )
        return staged_by_index | dict(zip(copies, staged_copies, strict=True))

    def _create_guard(self, file: OutputFile, *, is_empty: bool) -> WriteGuard:
        return WriteGuard(
            mode=file.options.mode,
            increment=file.member.increment,
            state=self.context.run.state,
            is_empty=is_empty,
            allow_empty=file.options.allow_empty,
            has_shared_name=file.options.has_shared_name,
        )

    def _validate_replace(
        self,
        file: OutputFile,
        staged_files: Sequence[StagedFile],
        new_paths: Sequence[str],
        context: CommitContext,
        *,
        is_sink_empty: bool,
    ) -> list[str]:
        """Apply the write guards, and return the paths of the existing files that `staged_files` supersede."""
        replaced, other_partitions = self._output_directory.find_replaced_files(file, staged_files, set(new_paths))
        destination = Destination(
            file.url,
            has_rows=lambda: any(has_rows(file.open_existing(info)) for info in replaced),
            is_input=lambda: any(context.input_files.contains_path(self.store, info.path) for info in replaced),
        )
        is_empty = is_sink_empty or bool(file.member.source and file.member.source.is_zero_bytes)
        self._create_guard(file, is_empty=is_empty).validate_write(destination)
        if other_partitions:
            raise create_prune_error(file, other_partitions)
        return [info.path for info in replaced]


def _has_data(staged: StagedFile) -> bool:
    return bool(staged.size_bytes if staged.row_count is None else staged.row_count)


def _validate_same_columns(files: Sequence[tuple[OutputFile, StagedFile]]) -> None:
    """Files that one run appends to the same output must agree, as those of a later run must with an earlier file."""
    if len(files) < 2 or not files[0][0].has_fixed_schema:
        return
    labels: dict[frozenset[str], str] = {}
    for file, staged in files:
        info = file.store.get_file_info(staged.path) or FileInfo(staged.path, 0, "")
        labels.setdefault(frozenset(read_first_batch(file.open_existing(info)).header), file.member.label)
    if len(labels) > 1:
        raise create_config_error(
            f"{' and '.join(list(labels.values())[:2])} have different columns, but are appended to the same output. "
            'Use "combine" on the source to unite them.',
            "mode",
        )
