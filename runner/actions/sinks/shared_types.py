"""Gives the Parquet and Arrow outputs of one source's files the same types, if they have the same columns.

Each file is first written with its own types, in parallel. Only a file whose types differ from the shared ones is
written again.
"""

import json
import operator
import posixpath
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import reduce

import pyarrow as pa

from connectors.batch.batch import attribute_errors_to_column
from connectors.errors import InvalidValueError, RunnerError
from connectors.files.hive import PARTITION_DIRECTORY_PATTERN
from connectors.files.naming import parse_versions
from connectors.formats import detect_format
from connectors.storage.base import FileInfo
from connectors.types.inferred_type import InferredType, unify_types
from connectors.types.type_names import format_type
from runner.actions.run_info import RunInfo
from runner.actions.sinks.output_file import OutputFile, read_first_batch
from runner.engine.operators.cast import CastToSchema

_MAX_INSPECTED_FILES = 32

type _InferredTypes = Mapping[str, InferredType]


def plan_shared_types(
    run: RunInfo, destinations: Set[str], outputs: Mapping[int, tuple[OutputFile, _InferredTypes]]
) -> Iterator[tuple[int, CastToSchema]]:
    """Yield the index of each of `outputs` that must be written again, with the operator that casts its rows."""
    groups: dict[Hashable, list[int]] = {}
    for index, (output_file, inferred_types) in outputs.items():
        source_action = output_file.member.source and output_file.member.source.action
        groups.setdefault((source_action, frozenset(inferred_types)), []).append(index)
    earlier_outputs = _read_earlier_types(run, destinations, [output_file for output_file, _ in outputs.values()])
    for indices in groups.values():
        first_file = outputs[indices[0]][0]
        types = _merge_types([outputs[index] for index in indices])
        partition_names = set(map(str.casefold, first_file.options.partition_by))
        stored_names = frozenset(name for name in types if name.casefold() not in partition_names)
        earlier_url, earlier_types = earlier_outputs.get(stored_names, (first_file.url, {}))
        pinned_names = () if first_file.member.increment else first_file.member.plan.properties.pinned_columns
        earlier_types = {
            name: type_
            for name, type_ in earlier_types.items()
            if name not in pinned_names and (type_, types[name]) != (pa.null(), pa.string())
        }
        hint = _format_pin_hint(types, earlier_url, earlier_types) if earlier_types else ""
        for name, earlier_type in earlier_types.items():
            if earlier_type == pa.null() and types[name] != pa.null():
                raise RunnerError(f'the column "{name}" has had no values so far, and so was written as text.{hint}')
        types |= earlier_types
        for index in indices:
            output_file, inferred_types = outputs[index]
            if any(inferred.type != types[name] for name, inferred in inferred_types.items()):
                schema = {name: types[name] for name in inferred_types}
                yield index, CastToSchema(schema, earlier_url, output_file.options.partition_by, hint)


def _merge_types(outputs: Sequence[tuple[OutputFile, _InferredTypes]]) -> dict[str, pa.DataType]:
    types = {}
    for name in outputs[0][1]:
        try:
            with attribute_errors_to_column(name):
                types[name] = reduce(operator.or_, (inferred_types[name] for _, inferred_types in outputs)).type
        except InvalidValueError as error:
            raise error.with_location(f"the files of {outputs[0][0].member.label} and others") from None
    return types


def _read_earlier_types(
    run: RunInfo, destinations: Set[str], output_files: Sequence[OutputFile]
) -> dict[frozenset[str], tuple[str, dict[str, pa.DataType]]]:
    """Return the URL and the types of earlier outputs that this run does not replace, by their column names.

    A text column without values has the null type.
    """
    output_file = output_files[0]
    earlier_types: dict[frozenset[str], tuple[str, dict[str, pa.DataType]]] = {}
    has_earlier_inputs = any(
        output.member.increment and output.member.increment.has_earlier_members for output in output_files
    )
    is_nested = any("/" in output.name or output.options.partition_by for output in output_files)
    existing_files = [
        file_info
        for file_info in output_file.store.list_files(output_file.directory, None if is_nested else 1)
        if detect_format(file_info.path) == output_file.format
        and not _is_version_of(output_file, file_info, destinations)
    ]
    for file_info in sorted(existing_files, reverse=True)[:_MAX_INSPECTED_FILES]:
        owner = output_file.store.read_owner(file_info.path)
        is_own_file = owner.startswith(f"{run.workflow_tag}-") if owner else has_earlier_inputs
        if is_own_file:
            with suppress(RunnerError):
                columns = read_first_batch(output_file.open_existing(file_info)).columns
                _, types = earlier_types.setdefault(frozenset(columns), (output_file.store.get_url(file_info.path), {}))
                for name, column in columns.items():
                    if types.get(name, pa.null()) == pa.null():
                        is_untyped = column.values.type == pa.string() and column.values.null_count == len(column)
                        types[name] = pa.null() if is_untyped else column.values.type
    return earlier_types


def _is_version_of(output_file: OutputFile, file_info: FileInfo, destinations: Set[str]) -> bool:
    directory = posixpath.dirname(file_info.path) + "/"
    directories = (directory, re.sub(f"(?<=/)(?:{PARTITION_DIRECTORY_PATTERN})+$", "", directory))
    return any(
        output_file.store.get_url(prefix + name) in destinations
        for prefix in directories
        for name in parse_versions(file_info)
    )


def _format_pin_hint(
    types: Mapping[str, pa.DataType], earlier_url: str, earlier_types: Mapping[str, pa.DataType]
) -> str:
    pins = []
    for name, earlier_type in earlier_types.items():
        if types[name] != earlier_type:
            try:
                wider_type = unify_types(earlier_type, types[name])
            except InvalidValueError:
                wider_type = pa.string()
            pins.append(f"{_quote_yaml(name)}: {_quote_yaml(format_type(wider_type))}")
    return (
        f" The files of one source get the same types, and an earlier run wrote {earlier_url}. Add this to the source: "
        f"columns: {{{', '.join(pins)}}}. Then write the earlier files again with --full-refresh, or delete them."
    )


def _quote_yaml(text: str) -> str:
    return text if text.isidentifier() else json.dumps(text)
