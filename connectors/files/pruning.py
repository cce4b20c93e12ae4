"""Skips the files whose Hive directories cannot satisfy a predicate, without opening them.

The columns of a file have precedence over its directories, and its metadata may give their types. Both are read from
one sample file, and assumed for the other files that have the same format and the same partition columns.
"""

from collections.abc import Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from connectors.batch.batch import match_name
from connectors.batch.projection import Projection
from connectors.errors import RunnerError
from connectors.files.hive import create_partition_column, get_partition_types, parse_partition_values
from connectors.files.reader import FileReader, find_format
from connectors.formats import FORMATS
from connectors.predicate import Predicate
from connectors.storage.file import StoredFile


def prune_files(files: Sequence[StoredFile], reader: FileReader) -> Sequence[StoredFile]:
    """Return the `files` that can have a row which satisfies the predicate of `reader`, in their order."""
    if not reader.request.predicate:
        return files
    files_by_layout: dict[tuple[str, ...], list[StoredFile]] = {}
    for file in files:
        format_name = find_format(file, reader.request.options)
        if format_name and supports_pruning(format_name) and (values := parse_partition_values(file.name)):
            files_by_layout.setdefault((format_name, *values), []).append(file)
    skipped_names = {file.name for group in files_by_layout.values() for file in _find_skipped_files(group, reader)}
    return [file for file in files if file.name not in skipped_names]


def supports_pruning(format_name: str) -> bool:
    # With a dynamic schema, any record may override the value of its directory, so no sample is representative.
    return not FORMATS[format_name].has_dynamic_schema and not FORMATS[format_name].is_whole_file


def _find_skipped_files(files: Sequence[StoredFile], reader: FileReader) -> list[StoredFile]:
    # A file is skipped only if it fails both as text and with the sample's types: not every file need record types.
    candidates = _find_failing_files(files, reader.request.predicate, {})
    if not candidates:
        return []
    candidate_names = {file.name for file in candidates}
    sample_file = next((file for file in files if file.name not in candidate_names), files[0])
    try:
        sample = replace(reader, request=replace(reader.request, projection=Projection())).read_schema(sample_file)
    except RunnerError:  # The scan reports the error.
        return []
    if sample.has_dynamic_schema:  # An empty file.
        return []
    stored_names = {name.casefold() for name in sample.header}
    predicate = tuple(
        comparison for comparison in reader.request.predicate if comparison.column.casefold() not in stored_names
    )
    type_names = get_partition_types(sample)
    if len(predicate) < len(reader.request.predicate):
        candidates = _find_failing_files(candidates, predicate, {})
    return _find_failing_files(candidates, predicate, type_names) if type_names else candidates


def _find_failing_files(
    files: Sequence[StoredFile], predicate: Predicate, type_names: Mapping[str, str]
) -> list[StoredFile]:
    """Return the `files` with a partition value that fails a comparison of `predicate`."""

    @cache
    def can_match(comparison_index: int, name: str, value: str | None) -> bool:
        try:
            column = create_partition_column(value, type_names.get(name), row_count=1)
        except RunnerError:  # The scan reports the error.
            return True
        return predicate[comparison_index].can_match_value(column)

    failing_files = []
    for file in files:
        values = parse_partition_values(file.name)
        for index, comparison in enumerate(predicate):
            name = match_name(comparison.column, values)
            if name is not None and not can_match(index, name, values[name]):
                failing_files.append(file)
                break
    return failing_files
