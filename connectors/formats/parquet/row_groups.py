"""Selects the row groups of a Parquet file that a request needs."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec import Struct

from connectors.formats.base import ReadRequest
from connectors.formats.parquet.statistics import bind_predicate


class RowGroup(Struct, frozen=True):
    index: int
    first_row_number: int
    """In the whole file, counted from 1."""
    row_count: int
    size_bytes: int
    """Encoded, but not compressed."""


def select_row_groups(parquet: Any, request: ReadRequest) -> list[RowGroup]:
    """Return the row groups that start within the limit of `request` and whose statistics can match its predicate."""
    conditions = bind_predicate(parquet, request.predicate)
    row_groups, row_number = [], 1
    for index in range(parquet.num_row_groups):
        if request.limit is not None and row_number > request.limit:
            break
        metadata = parquet.metadata.row_group(index)
        if all(condition.can_match(metadata) for condition in conditions):
            row_groups.append(RowGroup(index, row_number, metadata.num_rows, metadata.total_byte_size))
        row_number += metadata.num_rows
    return row_groups


def group_consecutive_row_groups(row_groups: Sequence[RowGroup]) -> Iterator[list[RowGroup]]:
    for _, pairs in groupby(enumerate(row_groups), lambda pair: pair[1].index - pair[0]):
        yield [group for _, group in pairs]
