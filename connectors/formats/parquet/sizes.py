"""Estimates the decoded size of Parquet rows, which can be far larger than their encoded size."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any

from connectors.types import arrays

_VALUE_BYTES = 8
_INDEX_BYTES = 4
"""A chunk whose data pages take less than this for each value consists mostly of dictionary indices."""
_SMALL_DICTIONARY_BYTES = 512


def estimate_row_bytes(
    parquet: Any,
    group_index: int,
    names: Collection[str],
    open_with_dictionaries: Callable[[Sequence[str]], AbstractContextManager[Any]],
) -> int:
    """Return the mean decoded size of the columns `names` in one row of the row group `group_index`.

    `open_with_dictionaries` opens the file so that it reads the given leaf columns as dictionary arrays.
    """
    group = parquet.metadata.row_group(group_index)
    total_bytes, expanding_chunks = 0, []
    for index in range(group.num_columns):
        chunk = group.column(index)
        path = chunk.path_in_schema
        if path not in names and path.partition(".")[0] not in names:
            continue
        total_bytes += max(chunk.total_uncompressed_size, _VALUE_BYTES * chunk.num_values)
        if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY":
            total_bytes += parquet.schema.column(index).length * chunk.num_values
        elif chunk.physical_type == "BYTE_ARRAY" and _can_expand(chunk):
            expanding_chunks.append(chunk)
    for chunk in expanding_chunks:
        dictionary_columns = [] if "DELTA_BYTE_ARRAY" in chunk.encodings else [chunk.path_in_schema]
        with open_with_dictionaries(dictionary_columns) as reader:
            for sample in reader.iter_batches(1, [group_index], [chunk.path_in_schema], use_threads=False):
                value_bytes = sum(map(arrays.measure_dictionary_values, sample.columns)) or sample.nbytes
                total_bytes += value_bytes * chunk.num_values
                break
    return total_bytes // max(1, group.num_rows)


def _can_expand(chunk: Any) -> bool:
    if "DELTA_BYTE_ARRAY" in chunk.encodings:  # Each value may repeat a long prefix.
        return True
    if not chunk.has_dictionary_page:
        return False
    data_bytes = chunk.total_compressed_size - (chunk.data_page_offset - chunk.dictionary_page_offset)
    has_small_dictionary = chunk.total_uncompressed_size - data_bytes < _SMALL_DICTIONARY_BYTES
    return bool(not has_small_dictionary and data_bytes < _INDEX_BYTES * chunk.num_values)
