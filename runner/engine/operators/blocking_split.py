"""The splits that need all rows: exact counts, and parts that follow foreign keys."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.batch.projection import Projection
from connectors.errors import RunnerError
from runner.engine.operators.duckdb_runtime import locate_spilled_row
from runner.engine.operators.field_tracking import track_expected_fields
from runner.engine.operators.foreign_keys import ForeignKeyGraph
from runner.engine.operators.key_encoding import encode_split_key
from runner.engine.operators.key_paths import extract_key_column, project_key_columns, resolve_key_paths
from runner.engine.operators.row_selection import KeyOperator, RowSelectionOperator
from runner.engine.operators.split import ALL_PARTS_LABEL, SplitSpec
from runner.engine.plan.context import TaskContext
from runner.engine.spill.blocks import SpilledData


class SplitKeys(KeyOperator, Struct, frozen=True, dict=True):
    """Computes the key hash and the stratum of each row."""

    spec: SplitSpec

    def get_required_columns(self, downstream: Projection) -> Projection:
        names = [*self.spec.key, self.spec.stratify] if self.spec.stratify else self.spec.key
        return project_key_columns(names)

    def compute_keys(self, batch: Batch, context: TaskContext) -> Sequence[pa.Array]:
        stratum = pa.repeat(False, len(batch))
        if name := self.spec.stratify:
            stratum = encode_split_key([extract_key_column(batch, name)]).fill_null("null")
            track_expected_fields(resolve_key_paths(batch, [name]), batch, context, ("stratify",))
        return [self.spec.hash_key_columns(self.spec.extract_key_columns(batch)), stratum]


class SplitByRank(RowSelectionOperator):
    """Assigns the rows of one table to parts by the rank of their key hashes, which gives exact part sizes."""

    def __init__(self, spec: SplitSpec) -> None:
        self.spec = spec
        self.label_column = spec.label_column

    def build_queries(
        self, connection: Any, key_spills: Sequence[SpilledData], key_columns: Sequence[list[str]], context: TaskContext
    ) -> Sequence[str]:
        return [self.spec.build_label_query("t0", *key_columns[0])]


class SplitByRoot(RowSelectionOperator):
    """Splits the root table, which is the first of `graph`, and assigns each descendant row to its ancestor's part."""

    def __init__(self, spec: SplitSpec, graph: ForeignKeyGraph, part_names: Sequence[str]) -> None:
        self.spec = spec
        self.part_names = part_names
        self.graph = graph
        self.label_column = spec.label_column

    def build_queries(
        self, connection: Any, key_spills: Sequence[SpilledData], key_columns: Sequence[list[str]], context: TaskContext
    ) -> Sequence[str]:
        self.graph.create_edges(connection)
        # A root row that references another root row inherits that row's part, so it is not hashed.
        root_edges = f"FROM edges WHERE child <> parent AND greatest(child, parent) < {key_spills[0].row_count}"
        connection.execute(f"CREATE TEMP TABLE seed_rows AS FROM t0 ANTI JOIN ({root_edges}) ON n = child")
        seed_query = self.spec.build_label_query("seed_rows", *key_columns[0][-2:])
        self.graph.propagate_labels(connection, "parts", seed_query, to_descendants=True)
        self._validate_unique_labels(connection, key_spills)
        return [
            self._build_table_query(connection, table, spill.row_count, context)
            for table, spill in zip(self.graph.tables, key_spills, strict=True)
        ]

    def _validate_unique_labels(self, connection: Any, key_spills: Sequence[SpilledData]) -> None:
        """Raise RunnerError for the first row that descends from root rows in different parts."""
        conflict = connection.execute(
            "SELECT id, min(mark), max(mark) FROM parts GROUP BY id HAVING count(*) > 1 ORDER BY id LIMIT 1"
        ).fetchall()
        if not conflict:
            return
        row_id, min_label, max_label = conflict[0]
        table_index, row_number = self.graph.decode_row_id(row_id)
        raise RunnerError(
            f'this row references rows in two parts, "{self.part_names[min_label]}" and "{self.part_names[max_label]}" '
            f'(root: "{self.graph.tables[0]}"). Exclude the table "{self.graph.tables[table_index]}", '
            "or remove one of its foreign key columns before the split.",
            location=locate_spilled_row(key_spills[table_index], row_number),
            config_path=("root",),
        )

    def _build_table_query(self, connection: Any, table: str, row_count: int, context: TaskContext) -> str:
        """Return the label query of `table`. Rows without a root ancestor get `ALL_PARTS_LABEL`, with a warning."""
        query = self.graph.format_labels_query(table, "parts")
        unlabeled_count = row_count - connection.execute(f"SELECT count(*) FROM ({query})").fetchall()[0][0]
        if not unlabeled_count:
            return query
        context.add_warning(
            f'{unlabeled_count} rows of "{table}" descend from no row of "{self.graph.tables[0]}", '
            "so they are copied to every part."
        )
        return (
            f"SELECT n, coalesce(mark, {ALL_PARTS_LABEL}) AS mark "
            f"FROM range({row_count}) all_rows(n) LEFT JOIN ({query}) USING (n)"
        )
