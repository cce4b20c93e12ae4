"""The operators of a split. A hidden column holds each row's part index: 0 (train), 1 (validation) or 2 (test)."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch, attribute_errors_to_column
from connectors.batch.projection import Projection
from connectors.errors import InvalidValueError, suggest_name
from connectors.types.column import Column
from runner.engine.operators.key_encoding import encode_split_key, hash_keys
from runner.engine.operators.key_paths import extract_key_column, project_key_columns
from runner.engine.plan.context import TaskContext
from runner.engine.plan.operator import MapOperator
from runner.expressions.coercion import is_nil

ALL_PARTS_LABEL = 3
"""The label of a row that is copied to every part."""


class SplitSpec(Struct, frozen=True):
    """The parameters of a split. `train` and `validation` are percentages, and the remainder is the test part."""

    label_column: str
    key: Sequence[str]
    seed: int
    salt: str
    train: int
    validation: int
    exact: bool = False
    stratify: str | None = None

    def extract_key_columns(self, batch: Batch) -> list[Column]:
        """Return the key columns of `batch`. Raises InvalidValueError if a key is missing or null in any row."""
        columns = []
        for name in self.key:
            with attribute_errors_to_column(name):
                column = extract_key_column(batch, name)
            if is_nil(column).true_count:
                other_names = [candidate for candidate in batch.candidate_names if candidate != name]
                suggestion = "" if name in batch.header else suggest_name(name, other_names)
                raise InvalidValueError(
                    f'the split key "{name}" is missing or null. '
                    f'Filter out these rows before the split, or set "key".{suggestion}',
                    config_path=("key",),
                )
            columns.append(column)
        return columns

    def hash_key_columns(self, columns: Sequence[Column]) -> pa.Array:
        return hash_keys(self.seed, self.salt, encode_split_key(columns))

    def build_label_query(self, table: str, hash_column: str, stratum_column: str) -> str:
        """Return a query for the row number `n` and the part index `mark` of each row of `table`."""
        bounds = (self.train, self.train + self.validation)
        if not self.exact:
            label = " + ".join(f"({hash_column} % 100 >= {bound})::INT" for bound in bounds)
            return f"SELECT n, {label} AS mark FROM {table}"
        # Rows with equal keys must get the same rank, so all of them are ranked in the minimum of their strata.
        multi_stratum_keys = (
            f"SELECT {hash_column}, min({stratum_column}) AS min_stratum FROM {table} "
            f"GROUP BY 1 HAVING min_stratum <> max({stratum_column})"
        )
        ranked_rows = (
            f"SELECT n, rank() OVER (stratum ORDER BY {hash_column}) - 1 AS row_rank, "
            f"count(*) OVER stratum AS row_count FROM {table} LEFT JOIN ({multi_stratum_keys}) USING ({hash_column}) "
            f"WINDOW stratum AS (PARTITION BY coalesce(min_stratum, {stratum_column}))"
        )
        label = " + ".join(f"(row_rank >= (row_count * {bound} + 50) // 100)::INT" for bound in bounds)
        return f"SELECT n, {label} AS mark FROM ({ranked_rows})"


class ExtractSplitKey(MapOperator, Struct, frozen=True, dict=True):
    """Validates each row's key and stores it in hidden columns, so that hashing can be deferred past filters."""

    spec: SplitSpec
    config_path = ("key",)

    def get_required_columns(self, downstream: Projection) -> Projection:
        return downstream | project_key_columns(self.spec.key)

    def apply(self, batch: Batch, context: TaskContext) -> Batch:
        key_columns = {
            f"{self.spec.label_column} {index}": column
            for index, column in enumerate(self.spec.extract_key_columns(batch))
        }
        return replace(batch, hidden_columns={**batch.hidden_columns, **key_columns})


class AssignSplit(MapOperator, Struct, frozen=True, dict=True):
    """Replaces the hidden key columns by the index of each row's part."""

    spec: SplitSpec

    is_deferrable = reads_hidden_columns = preserves_rows = True

    def apply(self, batch: Batch, context: TaskContext) -> Batch:
        spec, hidden_columns = self.spec, dict(batch.hidden_columns)
        key_columns = [hidden_columns.pop(f"{spec.label_column} {index}") for index in range(len(spec.key))]
        buckets = pc.remainder(spec.hash_key_columns(key_columns), pa.scalar(100, pa.uint64()))
        part_by_bucket = [0] * spec.train + [1] * spec.validation + [2] * (100 - spec.train - spec.validation)
        hidden_columns[spec.label_column] = Column(pa.array(part_by_bucket, pa.int8()).take(buckets))
        return replace(batch, hidden_columns=hidden_columns)


class SelectSplit(MapOperator, Struct, frozen=True, dict=True):
    """Keeps the rows of the part `part_index`, and removes the hidden label column."""

    label_column: str
    part_index: int

    reads_hidden_columns = True

    def apply(self, batch: Batch, context: TaskContext) -> Batch:
        hidden_columns = dict(batch.hidden_columns)
        labels = hidden_columns.pop(self.label_column).values
        is_in_part = pc.equal(labels, pa.scalar(self.part_index, labels.type))
        is_in_all_parts = pc.equal(labels, pa.scalar(ALL_PARTS_LABEL, labels.type))
        return replace(batch, hidden_columns=hidden_columns).filter(pc.or_(is_in_part, is_in_all_parts))
