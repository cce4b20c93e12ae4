"""Reads one file in its format, and adds the columns that come from its path."""

from collections.abc import Iterator

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch, split_if_too_large
from connectors.errors import RunnerError
from connectors.files.hive import add_partition_columns, parse_partition_values
from connectors.formats import FORMATS, detect_format, load_format_module
from connectors.formats.base import ReadOptions, ReadRequest
from connectors.interfaces import Partition
from connectors.limits import MAX_COLUMNS, TOO_MANY_COLUMNS
from connectors.storage.file import StoredFile, is_zip_name
from connectors.types.column import Column


def find_format(file: StoredFile, options: ReadOptions) -> str | None:
    """Return the name of the format in which `file` is read, or None if it can only be copied."""
    format_name = options.format or detect_format(file.name)
    is_nested_archive = file.archive and is_zip_name(file.name)
    return format_name if format_name in FORMATS and not is_nested_archive else None


def is_workbook(file: StoredFile, options: ReadOptions) -> bool:
    format_name = find_format(file, options)
    return format_name is not None and FORMATS[format_name].is_zip_archive


def require_format(file: StoredFile, options: ReadOptions) -> str:
    if format_name := find_format(file, options):
        return format_name
    if file.archive and is_zip_name(file.name) and options.format != "binary":
        message = 'a zip archive inside another can only be copied. Extract it, or exclude it with "glob_filter".'
        raise RunnerError(message, location=file.name)
    raise RunnerError(
        'this kind of file can only be copied. Set "format" on the source, or exclude it with "glob_filter" or "only".',
        location=file.name,
    )


class FileReader(Struct, frozen=True):
    request: ReadRequest
    is_multi_file: bool
    """Whether the source combines several files, whose columns may differ."""

    def plan_partitions(self, file: StoredFile) -> Iterator[Partition]:
        """Return the partitions of the format. Read them with `read_partition`."""
        format_name = require_format(file, self.request.options)
        request = replace(self.request, options=replace(self.request.options, format=format_name))
        return load_format_module(format_name).plan_partitions(file, request)

    def read_batches(self, file: StoredFile) -> Iterator[Batch]:
        for partition in self.plan_partitions(file):
            yield from self.read_partition(partition, file)
        if file.data is None:
            file.verify_unchanged()

    def read_partition(self, partition: Partition, file: StoredFile) -> Iterator[Batch]:
        for batch in partition.read():
            yield from split_if_too_large(batch, lambda chunk: [self._add_path_columns(chunk, file)])

    def read_schema(self, file: StoredFile) -> Batch:
        """Return an empty batch with the columns that are stored in `file`."""
        reader = replace(self, request=replace(self.request, predicate=(), limit=0))
        return next(batch for partition in reader.plan_partitions(file) for batch in partition.read()).slice(0, 0)

    def _add_path_columns(self, batch: Batch, file: StoredFile) -> Batch:
        options = self.request.options
        if len(batch.header) > MAX_COLUMNS and self.request.projection.all_columns:
            raise RunnerError(TOO_MANY_COLUMNS, location=file.name)
        if (values := parse_partition_values(file.name)) and not FORMATS[require_format(file, options)].is_whole_file:
            batch = add_partition_columns(batch, values)
        if name := options.filename_column:
            batch = batch.apply_with_error_location(Batch.materialize_columns)
            if (stored := batch.columns.get(name)) and stored.values.null_count < len(batch):
                message = f'the file has a column "{name}" already. Choose another "filename_column".'
                raise RunnerError(message, location=file.name)
            batch = replace(
                batch, columns={**batch.columns, name: Column(pa.repeat(batch.provenance.name, len(batch)))}
            )
        if self.is_multi_file and not batch.has_dynamic_schema:
            batch = replace(batch, has_dynamic_schema=True)
        return batch
