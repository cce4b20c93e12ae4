"""Selects rows of a root table, their descendants, and all rows that those reference through foreign keys."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.batch.projection import ALL_COLUMNS, Projection, project_columns
from runner.engine.operators.field_tracking import track_expected_fields
from runner.engine.operators.foreign_keys import ForeignKeyGraph
from runner.engine.operators.key_encoding import encode_row_key, encode_split_key, hash_keys
from runner.engine.operators.row_selection import KeyOperator, RowSelectionOperator
from runner.engine.plan.context import TaskContext
from runner.engine.spill.blocks import SpilledData
from runner.expressions.analyzer import Expression
from runner.expressions.coercion import to_operand
from runner.expressions.evaluator import evaluate_predicate


class SubsetRootKeys(KeyOperator, Struct, frozen=True, dict=True):
    """Computes for each root row the result of `expression`, or without one, the hash by which it is sampled."""

    expression: Expression | None
    key: Sequence[str] | None
    seed: int

    def get_required_columns(self, downstream: Projection) -> Projection:
        if self.expression:
            return self.expression.projection
        return project_columns(self.key) if self.key else ALL_COLUMNS

    def compute_keys(self, batch: Batch, context: TaskContext) -> Sequence[pa.Array]:
        if self.expression:
            track_expected_fields(self.expression.field_paths, batch, context, ("expression",))
            return [evaluate_predicate(self.expression.tree, batch)]
        if self.key:
            encoded_keys = encode_split_key([to_operand(batch.get_column(name)) for name in self.key])
        else:
            encoded_keys = encode_row_key(batch)
        return [hash_keys(self.seed, "subset", encoded_keys.fill_null("null"))]


class SelectSubset(RowSelectionOperator, Struct, dict=True):
    graph: ForeignKeyGraph
    fraction: float | None
    row_count: int | None

    def build_queries(
        self, connection: Any, key_spills: Sequence[SpilledData], key_columns: Sequence[list[str]], context: TaskContext
    ) -> Sequence[str]:
        seed_query = self._build_seed_query(key_columns[0][-1], key_spills[0].row_count)
        self.graph.create_edges(connection)
        self.graph.propagate_labels(connection, "descendants", seed_query, to_descendants=True)
        self.graph.propagate_labels(connection, "subset", "SELECT id, mark FROM descendants", to_descendants=False)
        return [self.graph.format_labels_query(table, "subset") for table in self.graph.tables]

    def _build_seed_query(self, key_column: str, root_row_count: int) -> str:
        """Return a query for the selected root rows. `key_column` is the output of `SubsetRootKeys`."""
        if self.row_count:
            limit = self.row_count
        elif self.fraction:
            limit = max(1, int(self.fraction * root_row_count + 0.5))
        else:
            return f"SELECT n, 0 FROM t0 WHERE {key_column}"
        return f"SELECT n, 0 FROM t0 ORDER BY {key_column}, n LIMIT {limit}"
