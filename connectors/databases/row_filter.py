"""The interface through which a load evaluates `replace_where`, whose language this package does not know."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from connectors.batch.batch import Batch
from connectors.predicate import Predicate


class RowFilter(ABC):
    @abstractmethod
    def select_columns(self, names: Sequence[str]) -> list[str]:
        """Return those of a table's column `names` that it reads. Raises `RunnerError` if it needs another."""

    @abstractmethod
    def extract_comparisons(self) -> Predicate:
        """Return conditions that every matching row satisfies."""

    @abstractmethod
    def match_rows(self, read_batches: Callable[[], Iterator[Batch]]) -> Iterator[tuple[Batch, pa.Array]]:
        """Yield each batch with the mask of its matching rows. `read_batches` may be called more than once."""

    @abstractmethod
    def to_json(self) -> Any:
        """Return the JSON value under which it is saved for recovery."""
