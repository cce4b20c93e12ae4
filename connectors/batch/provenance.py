"""The source locations of the rows of a batch."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Protocol

import pyarrow as pa
from msgspec import Struct, field


class Provenance(Protocol):
    """The source of a batch. A row's location is computed only when a message needs it."""

    @property
    def name(self) -> str: ...

    def format_location(self, row: int) -> str: ...


class RowNumberProvenance(Struct, frozen=True):
    """A source whose rows are identified only by their number."""

    name: str
    first_row_number: int = 1
    partition_types: dict[str, str] = field(default_factory=dict)
    """The types that the file's metadata declares for the columns in its partition directories."""

    def format_location(self, row: int) -> str:
        return f"{self.name}, row {self.first_row_number + row}"


class ConcatenatedProvenance(Struct, frozen=True):
    """The provenance and row indices of each of several concatenated batches."""

    parts: Sequence[tuple[Provenance, pa.Array]]

    @property
    def name(self) -> str:
        return self.parts[0][0].name

    def format_location(self, row: int) -> str:
        starts = [0, *accumulate(len(row_indices) for _, row_indices in self.parts)]
        index = bisect_right(starts, row) - 1
        provenance, row_indices = self.parts[index]
        return provenance.format_location(row_indices[row - starts[index]].as_py())


class RejectedRecord(Struct, frozen=True):
    """A record that could not be read."""

    location: str
    reason: str
    text: str
