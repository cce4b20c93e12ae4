"""Hive partitioning: converts between column values and directories named `column=value`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from connectors.batch.batch import Batch, attribute_errors_to_column
from connectors.batch.provenance import RowNumberProvenance
from connectors.errors import InvalidValueError, truncate_value
from connectors.types import arrays, json_text
from connectors.types.cast import cast_column
from connectors.types.column import Column, ColumnEncoding
from connectors.types.format import to_text
from connectors.types.text_format import INTEGER_PATTERN
from connectors.types.type_names import parse_type

PARTITION_DIRECTORY_PATTERN = r"[^/=]+=[^/]*/"
_NULL_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"
_MAX_DIRECTORY_NAME_LENGTH = 255


def parse_partition_values(file_name: str) -> dict[str, str | None]:
    """Return the value of each partition column in the directories of `file_name`."""
    if "=" not in file_name:
        return {}
    values = {}
    for directory in file_name.split("/")[:-1]:
        if re.fullmatch(PARTITION_DIRECTORY_PATTERN, directory + "/"):
            name, value = directory.split("=", 1)
            values[unquote(name)] = None if value == _NULL_PARTITION_VALUE else unquote(value)
    return values


def get_partition_types(batch: Batch) -> Mapping[str, str]:
    """Return the type names that the file of `batch` records for its partition columns."""
    return batch.provenance.partition_types if isinstance(batch.provenance, RowNumberProvenance) else {}


def create_partition_column(value: str | None, type_name: str | None, row_count: int) -> Column:
    """Return `value` repeated `row_count` times, cast to `type_name` or else as untyped text."""
    column = Column(pa.repeat(pa.scalar(value, pa.string()), row_count), ColumnEncoding.TEXT)
    return column if type_name is None else Column(cast_column(column, parse_type(type_name)))


def add_partition_columns(batch: Batch, values: Mapping[str, str | None]) -> Batch:
    """Add a column for each of `values`. A column or JSON key of the file itself has precedence."""
    type_names = get_partition_types(batch)
    batch = batch.apply_with_error_location(Batch.materialize_columns)
    columns = dict(batch.columns)
    for name, value in values.items():
        stored = batch.find_column(name)
        if stored is None or (stored.encoding is ColumnEncoding.JSON and stored.values.null_count == len(stored)):
            columns[name] = create_partition_column(value, type_names.get(name), len(batch))
        elif stored.encoding is ColumnEncoding.JSON:
            columns[name] = stored.with_values(stored.values.fill_null(_format_json_value(value, stored)))
    return replace(batch, columns=columns)


def _format_json_value(value: str | None, stored: Column) -> str:
    """Return `value` as JSON. An integer becomes a number, unless the records in `stored` contain strings."""
    if value is None:
        return "null"
    if re.fullmatch(INTEGER_PATTERN, value) and not arrays.contains_any_byte(stored.values, b'"'):
        return value
    return json_text.quote_string(value)


def group_rows_by_partition(batch: Batch, names: Sequence[str]) -> Iterator[tuple[str, pa.Array]]:
    """Yield each partition path of the columns `names`, with the ascending indices of its rows."""
    segments = []
    for name in names:
        with attribute_errors_to_column(name):
            encoded = to_text(batch.get_column(name)).dictionary_encode(null_encoding="encode")
            stored_name = batch.find_column_name(name) or name
            directories = [_format_partition_directory(stored_name, value) for value in encoded.dictionary.to_pylist()]
        segments.append(pa.array(directories, pa.string()).take(encoded.indices))
    paths = arrays.join_strings(*segments).dictionary_encode()
    row_counts = pc.value_counts(paths.indices).field("counts").to_pylist()
    sorted_indices, start = pc.sort_indices(paths.indices), 0
    for path, row_count in zip(paths.dictionary.to_pylist(), row_counts, strict=True):
        yield path, sorted_indices.slice(start, row_count)
        start += row_count


def _format_partition_directory(name: str, value: str | None) -> str:
    text = _NULL_PARTITION_VALUE if value is None else quote(value, safe="")
    if value is not None and value.upper() in (_NULL_PARTITION_VALUE, "NULL"):
        text = f"%{ord(text[0]):02X}{text[1:]}"  # Other readers would parse the unescaped text as null.
    directory = f"{quote(name, safe='').replace('.', '%2E')}={text}/"
    if len(directory) > _MAX_DIRECTORY_NAME_LENGTH:
        raise InvalidValueError(
            f"{truncate_value(value)} is too long for a directory name. Partition by a column with shorter values."
        )
    return directory
