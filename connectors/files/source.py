"""The source that reads one file, or several files of any formats as one table."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.errors import RunnerError
from connectors.files.hive import parse_partition_values
from connectors.files.pruning import prune_files, supports_pruning
from connectors.files.reader import FileReader, find_format, is_workbook, require_format
from connectors.files.small_files import FileGroupPartition, estimate_read_bytes, is_small_file
from connectors.formats import FORMATS, load_format_module
from connectors.formats.base import FormatModule, ReadOptions, ReadRequest
from connectors.interfaces import InMemoryPartition, Partition, ReplayPlan, ReplayUsage, ScanRequest, Source
from connectors.storage.file import StoredFile

_MIN_FILES_FOR_GROUPING = 8
_MIN_REPLAY_PARTITION_COUNT = 32
_MIN_REPLAY_BYTES = 1 << 16


class FileSource(Source, Struct, frozen=True, dict=True):
    files: Sequence[StoredFile]
    options: ReadOptions

    is_serializable = True

    @cached_property
    def size_bytes(self) -> int:
        return sum(map(estimate_read_bytes, self.files))

    @property
    def is_remote(self) -> bool:
        return self.files[0].store.is_remote

    @property
    def is_cheap_to_reread(self) -> bool:
        # A sample of a sheet requires decoding all of it.
        return not self.is_remote and not is_workbook(self.files[0], self.options)

    @property
    def supports_pushdown(self) -> bool:
        if self.options.collects_rejects:  # The rejects file must list the invalid records of every file.
            return False
        for file in self.files:
            if format_name := find_format(file, self.options):
                has_partitions = supports_pruning(format_name) and parse_partition_values(file.name)
                if has_partitions or FORMATS[format_name].has_row_groups:
                    return True
        return False

    def plan_partitions(self, request: ScanRequest) -> Iterator[Partition]:
        reader = self._create_reader(request)
        files = prune_files(self.files, reader)
        if not files:
            yield _FilePartition(reader, self.files[0], InMemoryPartition([reader.read_schema(self.files[0])]))
        group: list[StoredFile] = []
        group_bytes = 0
        for file in files:
            # With many files, one that cannot be split without reading it is faster to read entirely in a worker.
            is_splittable = file.is_seekable and not file.store.is_remote
            is_grouped = is_small_file(file) or (len(files) >= _MIN_FILES_FOR_GROUPING and not is_splittable)
            read_bytes = estimate_read_bytes(file)
            if group and (not is_grouped or group_bytes + read_bytes > request.partitioning.partition_bytes):
                yield FileGroupPartition(reader, group)
                group, group_bytes = [], 0
            if is_grouped:
                group.append(file)
                group_bytes += read_bytes
            else:
                yield from (_FilePartition(reader, file, partition) for partition in reader.plan_partitions(file))
                file.verify_unchanged()
        if group:
            yield FileGroupPartition(reader, group)

    def estimate_scan_bytes(self, request: ScanRequest) -> int:
        if not request.predicate and request.limit is None:
            return self.size_bytes
        reader = self._create_reader(request)
        files = prune_files(self.files, reader)
        total_bytes = 0
        for file in files:
            fraction = 1.0
            is_large_share = len(files) < _MIN_FILES_FOR_GROUPING and not is_small_file(file)
            if is_large_share and (module := self._find_row_group_module(file)):
                with suppress(RunnerError):  # The scan reports the error.
                    fraction = module.estimate_scan_fraction(file, reader.request)
            total_bytes += int(fraction * estimate_read_bytes(file))
        return total_bytes

    def relax_for_copy(self) -> FileSource:
        return replace(self, options=replace(self.options, header=True, skip_title=True, skip_footer=0, is_copied=True))

    def can_replay(self, usage: ReplayUsage) -> bool:
        return self._replayable_row_group_count >= usage.min_partition_count

    def plan_replay(self, request: ScanRequest) -> ReplayPlan:
        reader = self._create_reader(ScanRequest(request.projection, request.partitioning))
        (file,) = self.files
        module = load_format_module(require_format(file, self.options))
        partitions = [
            replace(sized, partition=_VerifiedFilePartition(reader, file, sized.partition))
            for sized in module.plan_sized_partitions(file, reader.request, _MIN_REPLAY_PARTITION_COUNT)
        ]
        return ReplayPlan(next(partitions[0].partition.read()), partitions)

    @cached_property
    def _replayable_row_group_count(self) -> int:
        """The number of row groups if the source is one local file that has them, and otherwise 0."""
        file = self.files[0]
        is_single_large_file = len(self.files) == 1 and file.info.size_bytes > _MIN_REPLAY_BYTES
        if is_single_large_file and (module := self._find_row_group_module(file)):
            with suppress(RunnerError):  # The scan reports the error.
                return module.count_row_groups(file)
        return 0

    def _find_row_group_module(self, file: StoredFile) -> FormatModule | None:
        """Return the module of the format of `file`, if `file` has row groups whose metadata is cheap to read."""
        format_name = find_format(file, self.options)
        if format_name and FORMATS[format_name].has_row_groups and file.is_seekable and not file.store.is_remote:
            return load_format_module(format_name)
        return None

    def _create_reader(self, request: ScanRequest) -> FileReader:
        # The filename column hides a stored or partition column whose name differs from it only by letter case.
        hidden_name = (self.options.filename_column or "").casefold()
        predicate = tuple(comparison for comparison in request.predicate if comparison.column.casefold() != hidden_name)
        read_request = ReadRequest(self.options, request.projection, request.partitioning, predicate, request.limit)
        return FileReader(read_request, is_multi_file=len(self.files) > 1)


class _FilePartition(Struct, frozen=True):
    """A partition of one file, with the columns that come from its path."""

    reader: FileReader
    file: StoredFile
    partition: Partition

    def read(self) -> Iterator[Batch]:
        return self.reader.read_partition(self.partition, self.file)


class _VerifiedFilePartition(_FilePartition, frozen=True):
    """A partition of a file that is read more than once. It raises if the file changes."""

    def read(self) -> Iterator[Batch]:
        self.file.verify_unchanged()
        for batch in super().read():
            self.file.verify_unchanged()
            yield batch
