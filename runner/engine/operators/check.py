"""Finds the rows that violate a check, and describes each violation with a row count and the first locations."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import islice
from typing import Any

import pyarrow.compute as pc
from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.batch.projection import Projection
from connectors.errors import ConfigPath
from runner.engine.operators.duckdb_runtime import locate_spilled_row, open_duckdb, register_keys
from runner.engine.operators.field_tracking import track_expected_fields
from runner.engine.operators.foreign_keys import ForeignKeyGraph
from runner.engine.operators.key_paths import extract_key_column, project_key_columns
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.context import TaskContext
from runner.engine.plan.operator import MapOperator
from runner.engine.spill.blocks import SpilledData
from runner.expressions.analyzer import Expression
from runner.expressions.coercion import is_nil
from runner.expressions.evaluator import evaluate_predicate

_MAX_LOCATIONS = 5


class SelectFailingRows(MapOperator, Struct, frozen=True, dict=True):
    """Keeps the rows that violate `expression`, or else `not_null`, with their locations but no columns."""

    not_null: Sequence[str]
    expression: Expression | None
    config_path: ConfigPath = ()

    def get_required_columns(self, downstream: Projection) -> Projection:
        return self.expression.projection if self.expression else project_key_columns(self.not_null)

    def apply(self, batch: Batch, context: TaskContext) -> Batch:
        if self.expression:
            is_failing = pc.invert(evaluate_predicate(self.expression.tree, batch))
            track_expected_fields(self.expression.field_paths, batch, context, self.config_path)
        else:
            is_failing = reduce(pc.or_, (is_nil(extract_key_column(batch, name)) for name in self.not_null))
        return Batch({}, batch.row_indices.filter(is_failing), batch.provenance)


def _describe_violation(row_count: int, description: str, locations: Iterable[str]) -> list[str]:
    """Return one message with the first `_MAX_LOCATIONS` of `locations`, or no message if `row_count` is 0."""
    if not row_count:
        return []
    examples = list(islice(locations, _MAX_LOCATIONS))
    if row_count > _MAX_LOCATIONS:
        examples.append("...")
    noun = "row" if row_count == 1 else "rows"
    return [f"{row_count:,} {noun} {description} ({'; '.join(examples)})"]


def _query_violations(connection: Any, query: str, description: str, spills: Sequence[SpilledData]) -> list[str]:
    """Describe the result of `query`, which returns the index in `spills` and the row number of each failing row."""
    rows = connection.execute(
        f"SELECT *, count(*) OVER () FROM ({query}) ORDER BY 1, 2 LIMIT {_MAX_LOCATIONS}"
    ).fetchall()
    row_count = rows[0][2] if rows else 0
    locations = (locate_spilled_row(spills[spill_index], row_number) for spill_index, row_number, _ in rows)
    return _describe_violation(row_count, description, locations)


def describe_failing_rows(spill: SpilledData, label: str) -> list[str]:
    """Describe `spill`, the output of `SelectFailingRows` for the member `label`."""
    locations = (locate_spilled_row(spill, row_number) for row_number in range(spill.row_count))
    return _describe_violation(spill.row_count, f"of {label}", locations)


def _format_not_null(columns: Sequence[str]) -> str:
    return " AND ".join(f"{name} IS NOT NULL" for name in columns)


def find_duplicate_rows(spill: SpilledData, label: str, config: ExecutionConfig) -> list[str]:
    """Describe the rows of `spill` that repeat the key of an earlier row. Keys that contain a null are ignored."""
    with open_duckdb(config, preserve_insertion_order=False) as connection:
        key_columns = register_keys(connection, "t", spill)
        key = ", ".join(key_columns)
        duplicate_keys = (
            f"SELECT {key}, min(n) AS first_row FROM t WHERE {_format_not_null(key_columns)} "
            f"GROUP BY {key} HAVING count(*) > 1"
        )
        query = f"SELECT 0, n FROM t JOIN ({duplicate_keys}) USING ({key}) WHERE n > first_row"
        return _query_violations(connection, query, f"of {label} with an earlier row's key", [spill])


def find_orphan_rows(graph: ForeignKeyGraph, spills: Sequence[SpilledData], config: ExecutionConfig) -> list[str]:
    """Describe, for each foreign key of `graph`, the rows whose non-null key references no parent row."""
    violations = []
    with open_duckdb(config, preserve_insertion_order=False) as connection:
        for index, spill in enumerate(spills):
            register_keys(connection, f"t{index}", spill)
        for key in graph.foreign_keys:
            query = (
                f"SELECT {graph.tables.index(key.table)}, c.n FROM {graph.format_join(key, 'ANTI JOIN')} "
                f"WHERE c.{graph.get_column_name(key.table, key.columns)} IS NOT NULL"
            )
            violations += _query_violations(connection, query, f"without a parent in {key}", spills)
    return violations


def find_overlapping_rows(parts: Sequence[tuple[str, SpilledData]], config: ExecutionConfig) -> list[str]:
    """Describe the rows whose key occurs in more than one part. `parts` has pairs of a part name and a key spill."""
    if not parts:
        return []
    with open_duckdb(config, preserve_insertion_order=False) as connection:
        selects = []
        for index, (part_name, spill) in enumerate(parts):
            key_columns = register_keys(connection, f"t{index}", spill)  # The same names for every spill.
            selects.append(f"SELECT {index} AS spill, '{part_name}' AS part, * FROM t{index}")
        key, all_rows = ", ".join(key_columns), " UNION ALL ".join(selects)
        overlapping_keys = (
            f"SELECT {key} FROM ({all_rows}) WHERE {_format_not_null(key_columns)} "
            f"GROUP BY {key} HAVING min(part) <> max(part)"
        )
        query = f"SELECT spill, n FROM ({all_rows}) SEMI JOIN ({overlapping_keys}) USING ({key})"
        return _query_violations(connection, query, "with a value that is in two parts", [spill for _, spill in parts])
