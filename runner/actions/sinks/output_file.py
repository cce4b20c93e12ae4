"""Describes one member's output in a file sink, and reads existing files of that output."""

import posixpath
from collections.abc import Generator
from contextlib import closing
from functools import cached_property
from hashlib import sha256

from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.errors import RunnerError
from connectors.files.source import FileSource
from connectors.formats import FORMATS, detect_format
from connectors.formats.base import ReadOptions
from connectors.interfaces import ScanRequest
from connectors.limits import PartitioningConfig
from connectors.storage.base import FileInfo, Store
from connectors.storage.file import StoredFile
from runner.actions.run_info import RunInfo
from runner.dataset.dataset import SPLIT_PARTS, Member

_MAX_INSPECTED_BYTES = 1 << 16


class FileWriteOptions(Struct, frozen=True):
    mode: str
    max_rows: int | None
    partition_by: tuple[str, ...]
    prune: bool | None
    allow_empty: bool
    has_shared_name: bool
    """Whether the config gives every member the same file name."""
    is_binary: bool
    """Whether files are copied without being read."""


class OutputFile(Struct, frozen=True, dict=True):
    member: Member
    store: Store
    directory: str
    name: str
    format: str | None
    options: FileWriteOptions
    is_copy: bool
    """Whether the member's file is copied byte for byte."""

    @cached_property
    def path(self) -> str:
        return posixpath.join(self.directory, self.name)

    @property
    def url(self) -> str:
        return self.store.get_url(self.path)

    @property
    def is_typed(self) -> bool:
        return self.format is not None and FORMATS[self.format].is_typed

    @property
    def has_row_count(self) -> bool:
        """Whether the file contains exactly one table. A workbook is copied with all of its sheets."""
        return self.format is not None and not FORMATS[self.format].is_zip_archive

    @property
    def has_fixed_schema(self) -> bool:
        return self.has_row_count and not FORMATS[self.format or ""].has_dynamic_schema

    @property
    def absent_part_paths(self) -> list[str]:
        """The paths that the file would have in the parts that its split does not produce."""
        part, segments = self.member.part, self.name.split("/")
        if part is None or part.name not in segments[:-1]:
            return []
        index = segments.index(part.name)
        return [
            posixpath.join(self.directory, *segments[:index], part_name, *segments[index + 1 :])
            for part_name in SPLIT_PARTS
            if part_name not in part.siblings
        ]

    def get_owner(self, run: RunInfo) -> str:
        """Return the owner tag for the file metadata: digests of the workflow name and the output name."""
        name_digest = sha256(posixpath.basename(self.name).encode(errors="replace")).hexdigest()[:12]
        return f"{run.workflow_tag}-{name_digest}"

    def open_existing(self, file_info: FileInfo) -> StoredFile:
        """Return the existing or staged file `file_info`, to be read in this output's format."""
        return StoredFile(self.store, file_info, posixpath.basename(self.name))


def read_batches(file: StoredFile, partitioning: PartitioningConfig) -> Generator[Batch]:
    options = ReadOptions(quote='"', escape="", header=True, skip_rows=0, skip_footer=0, collects_rejects=True)
    source = FileSource([file], options)
    for partition in source.plan_partitions(ScanRequest(partitioning=partitioning)):
        yield from partition.read()


def read_first_batch(file: StoredFile) -> Batch:
    with closing(read_batches(file, PartitioningConfig(1 << 16))) as batches:
        return next(batches)


def has_rows(file: StoredFile) -> bool:
    """Return whether `file` contains a record. A large or unreadable file is assumed to contain one."""
    if not file.info.size_bytes:
        return False
    format_ = FORMATS.get(detect_format(file.name) or "")
    if not 0 <= file.info.size_bytes < _MAX_INSPECTED_BYTES or not format_ or format_.is_zip_archive:
        return True
    try:
        batch = read_first_batch(file)
    except RunnerError:
        return True
    return bool(len(batch) or batch.rejected_records)
