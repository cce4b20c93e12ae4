"""Builds the paths of a member's output files, and finds the existing files that are earlier versions of them."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from connectors.files.hive import PARTITION_DIRECTORY_PATTERN
from connectors.files.writer import StagedFile
from connectors.formats import split_extension
from connectors.storage.base import FileInfo, Store

_RUN_ID = r"\d{8}T\d{12}Z-(?:[0-9a-f]{8}|[0-9a-f]{4})"
_VERSIONED_STEM = re.compile(rf"(?P<stem>.*?)-(?:(?P<run_id>{_RUN_ID})(?:-\d{{5,}})?|(?P<shard>\d{{5}}))", re.S)
_PARTITION_PATH = re.compile(f"(?:{PARTITION_DIRECTORY_PATTERN})*")


class FileVersion(NamedTuple):
    """An existing file that is named like an output, one of its appends, or one of its shards."""

    file_info: FileInfo
    run_id: str | None = None
    shard_index: int | None = None


def build_output_paths(
    path: str, staged_files: Sequence[StagedFile], shard_counts: Counter[str] | None, run_id: str | None
) -> list[str]:
    """Return the final path of each of `staged_files` for the output `path`.

    `run_id` is added to the names of an append. `shard_counts` numbers the shards of each partition, and is updated.
    """
    directory, name = posixpath.split(path)
    stem, *extensions = split_extension(name)
    paths = []
    for file in staged_files:
        suffix = f"-{run_id}" if run_id else ""
        if shard_counts is not None:
            suffix += f"-{shard_counts[file.partition_path]:05}"
            shard_counts[file.partition_path] += 1
        paths.append(posixpath.join(directory, file.partition_path, stem + suffix + "".join(extensions)))
    return paths


def parse_versions(file_info: FileInfo) -> dict[str, FileVersion]:
    """Return each output name of which the file can be a version, with that version."""
    name = posixpath.basename(file_info.path)
    stem, *extensions = split_extension(name)
    versions = {name: FileVersion(file_info)}
    if match := _VERSIONED_STEM.fullmatch(stem):
        shard_index = int(match["shard"]) if match["shard"] else None
        versions[match["stem"] + "".join(extensions)] = FileVersion(file_info, match["run_id"], shard_index)
    return versions


def find_run_ids(file_infos: Iterable[FileInfo]) -> set[str]:
    """Return the ids of the runs that appended any of the files."""
    return {version.run_id for info in file_infos for version in parse_versions(info).values() if version.run_id}


class ExistingFiles(Struct, frozen=True):
    """The files in some output directories, indexed by the output path of which each can be a version."""

    _versions: dict[str, list[FileVersion]]
    _partition_paths: dict[str, set[str]]

    @staticmethod
    def list_for_paths(store: Store, paths: Iterable[str]) -> ExistingFiles:
        """List the directories of the output `paths`, including their Hive directories."""

        def list_directory(directory: str) -> list[FileInfo]:
            is_partitioned = any("=" in name for name in store.list_directories(directory))
            return list(store.list_files(directory, None if is_partitioned else 1))

        directories = sorted({posixpath.dirname(path) for path in paths})
        versions: dict[str, list[FileVersion]] = {}
        partition_paths: dict[str, set[str]] = {}
        for directory, file_infos in zip(directories, store.map_requests(list_directory, directories), strict=True):
            for file_info in file_infos:
                subdirectory = posixpath.dirname(file_info.path[len(directory) :].lstrip("/"))
                partition_path = f"{subdirectory}/" if subdirectory else ""
                if not _PARTITION_PATH.fullmatch(partition_path):
                    continue
                for output_name, version in parse_versions(file_info).items():
                    versions.setdefault(posixpath.join(directory, partition_path, output_name), []).append(version)
                    partition_paths.setdefault(posixpath.join(directory, output_name), set()).add(partition_path)
        return ExistingFiles(versions, partition_paths)

    @property
    def run_ids(self) -> set[str]:
        return {version.run_id for versions in self._versions.values() for version in versions if version.run_id}

    def get_versions(self, path: str) -> dict[str, list[FileVersion]]:
        """Return the files that are named like a version of `path`, by partition path and regardless of owner."""
        directory, name = posixpath.split(path)
        versions_by_partition = {}
        for partition_path in sorted(self._partition_paths.get(path, ())):
            versions = self._versions[posixpath.join(directory, partition_path, name)]
            versions_by_partition[partition_path] = sorted(versions, key=lambda version: version.file_info)
        return versions_by_partition

    def get_likely_versions(self, path: str) -> list[FileVersion]:
        """Return the file at `path`, its appends, and its shards numbered consecutively from 0, in all partitions."""
        likely_versions = []
        for versions in self.get_versions(path).values():
            shard_indices = {version.shard_index for version in versions}
            first_missing = next(index for index in range(len(shard_indices) + 1) if index not in shard_indices)
            likely_versions += [
                version for version in versions if version.shard_index is None or version.shard_index < first_missing
            ]
        return likely_versions
