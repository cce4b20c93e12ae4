"""The rows on which a subexpression is evaluated, and its variables."""

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.types.column import Column
from runner.expressions import nested
from runner.expressions.coercion import to_operand
from runner.expressions.limits import ITEM_BYTES, validate_size


class Scope(Struct, frozen=True):
    """A selection of the rows of a batch. In a predicate, a row is repeated for each item of its array.

    Fields and variables are aligned with these rows only when they are read.
    """

    batch: Batch
    row_indices: pa.Array | None = None
    variables: dict[str, tuple[Column, pa.Array | None]] = {}
    """The column of each variable, and the indices that select the rows of this scope from it."""
    max_repeat_count: int = 1
    """An upper bound on how often one row is repeated."""
    step_count: int = 1
    """How many times the enclosing `reduce` calls evaluate this scope."""

    def __len__(self) -> int:
        return len(self.batch if self.row_indices is None else self.row_indices)

    def select_operand(self, column: Column) -> Column:
        """Return the rows of this scope from `column`, which has a value for each row of the batch."""
        return to_operand(self._select_rows(column, self.row_indices))

    def get_variable(self, name: str) -> Column:
        return self._select_rows(*self.variables[name])

    def bind_variables(self, columns: dict[str, Column]) -> Scope:
        return replace(self, variables=self.variables | {name: (column, None) for name, column in columns.items()})

    def take(self, indices: pa.Array) -> Scope:
        def compose_indices(outer_indices: pa.Array | None) -> pa.Array:
            return indices if outer_indices is None else outer_indices.take(indices)

        variables = {name: (column, compose_indices(outer)) for name, (column, outer) in self.variables.items()}
        return replace(self, row_indices=compose_indices(self.row_indices), variables=variables)

    def filter(self, mask: pa.Array) -> Scope:
        return self if mask.true_count == len(self) else self.take(pc.filter(pa.arange(0, len(self)), mask))

    def repeat_rows(self, counts: pa.Array) -> Scope:
        validate_size(ITEM_BYTES * (pc.sum(counts).as_py() or 0))
        max_repeat_count = self.max_repeat_count * (pc.max(counts).as_py() or 0)
        return replace(self.take(nested.get_parent_indices(counts)), max_repeat_count=max_repeat_count)

    def _select_rows(self, column: Column, indices: pa.Array | None) -> Column:
        if indices is None:
            return column
        nested.validate_repetition(column.values, indices, self.max_repeat_count)
        return column.take(indices)
