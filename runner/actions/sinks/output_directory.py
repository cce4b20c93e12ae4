"""What one sink's directory holds before the run."""

import posixpath
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct

from connectors.errors import RunnerError
from connectors.files.naming import ExistingFiles, find_run_ids
from connectors.files.writer import StagedFile
from connectors.formats import detect_format
from connectors.interfaces import Destination
from connectors.storage.base import FileInfo, Store
from connectors.storage.listing import find_files
from runner.actions.base import create_config_error
from runner.actions.context import PlanningContext
from runner.actions.run_info import parse_workflow_tag
from runner.actions.sinks.file_ownership import FileOwnership
from runner.actions.sinks.output_file import OutputFile

_MAX_LISTED_PARTITIONS = 3


class OutputDirectory(Struct, frozen=True, dict=True):
    context: PlanningContext[Any]
    store: Store
    path: str
    files: Sequence[OutputFile]

    @cached_property
    def _existing(self) -> ExistingFiles:
        paths = [path for file in self.files for path in (file.path, *file.absent_part_paths)]
        return ExistingFiles.list_for_paths(self.store, paths)

    def find_schema_file(self, file: OutputFile) -> FileInfo | None:
        """Return the existing file whose columns an append to `file` must match."""
        if file.options.mode != "append" or not file.has_fixed_schema:
            return None
        versions = self._existing.get_likely_versions(file.path)
        return next((version.file_info for version in versions if version.file_info.size_bytes), None)

    def describe_append(self, file: OutputFile) -> Destination:
        versions = self._existing.get_likely_versions(file.path)

        def list_run_ids() -> list[str]:
            has_checkpoint = file.member.increment and file.member.increment.last_run_id is not None
            run_ids = self._own_run_ids if has_checkpoint else self._own_run_ids_on_any_day
            version_ids = filter(None, (version.run_id for version in versions))
            return [*run_ids, *(run_id for run_id in version_ids if not parse_workflow_tag(run_id))]

        return Destination(
            file.url, has_rows=lambda: bool(versions), find_run_ids=list_run_ids, run_ids_imply_rows=True
        )

    @cached_property
    def _own_run_ids(self) -> set[str]:
        """The runs of this workflow that have appended next to the output files."""
        return self._select_own_runs(self._existing.run_ids)

    @cached_property
    def _own_run_ids_on_any_day(self) -> set[str]:
        """Also those in subdirectories, and in the directories that `path` renders to on other days."""
        glob = self.context.output_globs.get(self.context.action, "").removeprefix(self.store.get_identity(""))
        if not glob:
            return self._own_run_ids
        pattern = f"{posixpath.dirname(glob)}/*" if detect_format(glob) else f"{glob}/**"
        run_ids = find_run_ids(file.info for file in find_files(self.store, pattern, None))
        return self._own_run_ids | self._select_own_runs(run_ids)

    def _select_own_runs(self, run_ids: Iterable[str]) -> set[str]:
        return {run_id for run_id in run_ids if parse_workflow_tag(run_id) == self.context.run.info.workflow_tag}

    def find_replaced_files(
        self, file: OutputFile, staged_files: Sequence[StagedFile], new_paths: Collection[str]
    ) -> tuple[list[FileInfo], list[str]]:
        """Return the existing files that `staged_files` supersede, and the unwritten partitions that need `prune`."""
        options, written_partitions = file.options, {staged.partition_path for staged in staged_files}
        select_own_files = FileOwnership(self.context.run, file, staged_files, new_paths).select_own_files
        replaced, other_partitions = [], []
        for partition_path, versions in self._existing.get_versions(file.path).items():
            if partition_path in written_partitions or options.prune:
                replaced += select_own_files(versions)
            elif options.prune is None and select_own_files(versions):
                other_partitions.append(partition_path or "./")
        for path in file.absent_part_paths:
            for partition_path, versions in self._existing.get_versions(path).items():
                if options.partition_by or not partition_path:
                    replaced += select_own_files(versions)
        return replaced, other_partitions


def create_prune_error(file: OutputFile, partition_paths: Sequence[str]) -> RunnerError:
    listed = ", ".join(partition_paths[:_MAX_LISTED_PARTITIONS])
    if len(partition_paths) > _MAX_LISTED_PARTITIONS:
        listed += ", ..."
    return create_config_error(
        f"{file.url} is also in {len(partition_paths)} partitions that this run does not write ({listed}), "
        'so a row that has moved would be there twice. Set "prune: true" to remove it there, or '
        '"prune: false" to keep it.',
        "partition_by" if file.options.partition_by else "path",
    )
