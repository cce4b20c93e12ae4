"""Decides which existing files a sink has written itself, and so may remove.

A file records its owner in its metadata, and an append also in the run id in its name. Shards without metadata, from
version 0.3 or a file system that keeps none, are recognized by their content.
"""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec import Struct

from connectors.errors import RunnerError
from connectors.files.naming import FileVersion
from connectors.files.writer import StagedFile
from connectors.limits import PartitioningConfig
from connectors.storage.base import FileInfo
from runner.actions.context import RunContext
from runner.actions.earlier_appends import is_recorded_run
from runner.actions.run_info import parse_workflow_tag
from runner.actions.sinks.output_file import OutputFile, read_batches, read_first_batch
from runner.engine.operators.key_encoding import encode_row_key

_MAY_BE_OLD_SHARD = "may be an old shard of this output or another program's file"
_MAX_SHARD_GAP = 1000
"""A number that exceeds the last own shard index by more than this, such as a postal code, is not a shard index."""


class _ContentSample(NamedTuple):
    columns: frozenset[str]
    first_row: str | None


def _find_last_shard(versions: Sequence[FileVersion]) -> FileVersion | None:
    return next((version for version in reversed(versions) if version.shard_index is not None), None)


class FileOwnership(Struct, frozen=True):
    run: RunContext
    output_file: OutputFile
    staged_files: Sequence[StagedFile]
    new_paths: Collection[str]

    def select_own_files(self, versions: Sequence[FileVersion]) -> list[FileInfo]:
        """Return those of one directory's `versions` that the new files replace. Raises if an owner is ambiguous."""
        paths = [version.file_info.path for version in versions]
        if len(versions) == 1 and versions[0].shard_index is None and paths[0] in self.new_paths:
            return [versions[0].file_info]
        store, owner_tag = self.output_file.store, self.output_file.get_owner(self.run.info)
        owners = store.map_requests(store.read_owner, paths)
        own_versions, untagged_shards = [], []
        for version, owner in zip(versions, owners, strict=True):
            if owner is None and version.shard_index is not None:
                untagged_shards.append(version)
            elif owner == owner_tag or self._is_replaceable(version, owner):
                own_versions.append(version)
        if owner_tag in owners:
            enclosed = self._find_enclosed_shards(untagged_shards, own_versions)
            own_versions += [
                shard for shard in untagged_shards if shard in enclosed or self._is_replaceable(shard, None)
            ]
        else:
            are_all_overwritten = all(shard.file_info.path in self.new_paths for shard in untagged_shards)
            recognized = [] if are_all_overwritten else self._detect_own_shards(untagged_shards)
            own_versions += [
                shard for shard in untagged_shards if shard in recognized or shard.file_info.path in self.new_paths
            ]
        self._validate_unrecognized_shards(
            [shard for shard in untagged_shards if shard not in own_versions], own_versions
        )
        return [version.file_info for version in own_versions]

    @property
    def _is_new_input_file(self) -> bool:
        """Whether the input file is new, so that files named like its shards are outputs of other input files."""
        increment = self.output_file.member.increment
        return bool(
            increment
            and increment.has_earlier_members
            and not increment.is_repeated
            and not self.output_file.options.has_shared_name
        )

    def _find_enclosed_shards(
        self, shards: Sequence[FileVersion], own_versions: Sequence[FileVersion]
    ) -> list[FileVersion]:
        """Return the untagged `shards` that precede a tagged shard and have its columns."""
        last_shard = _find_last_shard(own_versions)
        if not (shards and last_shard and (expected := self._read_content(last_shard.file_info))):
            return []
        return [
            shard
            for shard in shards
            if shard.file_info.path < last_shard.file_info.path
            and (content := self._read_content(shard.file_info))
            and content.columns == expected.columns
        ]

    def _validate_unrecognized_shards(self, shards: Sequence[FileVersion], own_versions: Sequence[FileVersion]) -> None:
        """Raise if one of `shards` may be an own shard whose owner tag or preceding shards were lost."""
        if not shards or self._is_new_input_file:
            return
        last_shard = _find_last_shard(own_versions)
        expected = self._read_content(last_shard.file_info) if last_shard else None
        last_index = last_shard.shard_index if last_shard else None
        max_index = (last_index or 0) + _MAX_SHARD_GAP
        for shard in shards:
            if (shard.shard_index or 0) > max_index:
                continue
            file_info = shard.file_info
            is_similar = self._has_columns(file_info, expected) if expected else self._is_like_new_files(file_info)
            if is_similar:
                raise self._create_error(shard, _MAY_BE_OLD_SHARD)

    def _is_replaceable(self, version: FileVersion, owner: str | None) -> bool:
        """Return whether the sink may remove `version`, which lacks this output's owner tag. Raises if ambiguous."""
        run, is_overwritten = self.run.info, version.file_info.path in self.new_paths
        if version.run_id is None and version.shard_index is None and (is_overwritten or owner is None):
            return is_overwritten or self._is_like_new_files(version.file_info)
        if version.run_id and owner is None:
            workflow_tag = parse_workflow_tag(version.run_id)
            if workflow_tag == run.workflow_tag:
                return True
            if workflow_tag is None and is_recorded_run(self.run.state, version.run_id):
                return True
            raise self._create_error(version, "was appended by a run that is not in this workflow's state")
        is_same_output = owner is not None and owner.endswith(self.output_file.get_owner(run).partition("-")[2])
        if is_same_output and not is_overwritten:
            raise self._create_error(version, "was written by a workflow with another name")
        if is_overwritten and not is_same_output:
            raise self._create_error(version, "has the name of a new shard, but this sink did not write it")
        return is_overwritten

    def _detect_own_shards(self, shards: Sequence[FileVersion]) -> Sequence[FileVersion]:
        """Return the untagged `shards` that form a series written by this sink.

        A series is numbered from 0, has the same columns throughout, and has equal row counts except in its last shard.
        """
        if self._is_new_input_file:
            return []
        consecutive_shards = [version for index, version in enumerate(shards) if version.shard_index == index]
        if not consecutive_shards or (first_content := self._read_content(consecutive_shards[0].file_info)) is None:
            return []
        series = list(
            takewhile(lambda version: self._has_columns(version.file_info, first_content), consecutive_shards)
        )
        if not self.output_file.options.max_rows:
            if not self._is_like_new_files(series[0].file_info):
                return []
            if self._read_new_content() != first_content:
                raise self._create_error(series[0], _MAY_BE_OLD_SHARD)
        row_counts = [
            sum(map(len, read_batches(self.output_file.open_existing(shard.file_info), PartitioningConfig())))
            for shard in series
        ]
        length = len(list(takewhile(lambda row_count: row_count == row_counts[0], row_counts)))
        if length < len(series) and row_counts[length] < row_counts[0]:
            length += 1  # The last shard may be smaller.
        return series[:length]

    def _has_columns(self, file_info: FileInfo, expected: _ContentSample) -> bool:
        """Return whether `file_info` has the columns of `expected`. JSON records may have any keys."""
        content = self._read_content(file_info)
        return content is not None and (not self.output_file.has_fixed_schema or content.columns == expected.columns)

    def _is_like_new_files(self, file_info: FileInfo) -> bool:
        """Return whether `file_info` shares a column with the new files, as an earlier version of them would."""
        content, new_content = self._read_content(file_info), self._read_new_content()
        if content is None or new_content is None or not (content.columns and new_content.columns):
            return content is not None
        return not content.columns.isdisjoint(new_content.columns)

    def _read_new_content(self) -> _ContentSample | None:
        file_info = self.output_file.store.get_file_info(self.staged_files[0].path) if self.staged_files else None
        return self._read_content(file_info) if file_info else None

    def _read_content(self, file_info: FileInfo) -> _ContentSample | None:
        """Return the columns and first row of `file_info`, or None if it is invalid in the output's format."""
        try:
            batch = read_first_batch(self.output_file.open_existing(file_info))
            first_row = encode_row_key(batch.slice(0, 1))[0].as_py() if len(batch) else None
        except RunnerError:
            return None
        return None if batch.rejected_records else _ContentSample(frozenset(batch.header), first_row)

    def _create_error(self, version: FileVersion, cause: str) -> RunnerError:
        url = self.output_file.store.get_url(version.file_info.path)
        return RunnerError(
            f"{url} {cause}, so the sink does not remove it to replace {self.output_file.url}. "
            'Delete or move that file, or choose another "path" or "filename".',
            config_path=("path",),
        )
