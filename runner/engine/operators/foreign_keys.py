"""Traverses foreign keys between rows, for relational splits, subsets and checks."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.batch.projection import Projection, project_columns
from connectors.constraints import ForeignKey, KeyColumns
from connectors.types import arrays, json_text
from connectors.types.column import Column, ColumnEncoding
from connectors.types.text_format import INTEGER_PATTERN
from runner.engine.operators.key_encoding import encode_split_key
from runner.engine.operators.row_selection import KeyOperator
from runner.engine.plan.context import TaskContext
from runner.expressions.coercion import to_operand

_ROW_BITS = 40
_MAX_ITERATIVE_DEPTH = 32


class ExtractForeignKeys(KeyOperator, Struct, frozen=True, dict=True):
    """Computes a table's side of each of its foreign keys, followed by the keys of `extra_keys`."""

    key_columns: Sequence[KeyColumns]
    extra_keys: KeyOperator | None = None

    def get_required_columns(self, downstream: Projection) -> Projection:
        projection = project_columns(name for names in self.key_columns for name in names)
        if self.extra_keys is None:
            return projection
        return projection | self.extra_keys.get_required_columns(Projection())

    def compute_keys(self, batch: Batch, context: TaskContext) -> Sequence[pa.Array]:
        keys = [
            pc.binary_join_element_wise(*(_encode_foreign_key(batch.get_column(name)) for name in names), ",")
            for names in self.key_columns
        ]
        if self.extra_keys is None:
            return [*keys, pa.nulls(len(batch), pa.bool_())]
        return [*keys, *self.extra_keys.compute_keys(batch, context)]


def _encode_foreign_key(column: Column) -> pa.Array:
    """Return a string per value that is equal wherever the source database considers two keys equal."""
    sql_type = column.source_type.sql_type if column.source_type else ""
    column = to_operand(column)
    if column.encoding is not ColumnEncoding.TYPED or column.values.type != pa.string():
        return encode_split_key([column])
    values = column.values
    if sql_type.endswith("_ci"):  # These collations also ignore trailing spaces and accents.
        values = pc.replace_substring_regex(pc.utf8_normalize(pc.ascii_rtrim(values, " "), "NFD"), r"\p{Mn}", "")
    if sql_type.endswith(("_ci", "citext")):
        values = pc.utf8_lower(values)
    is_integer = arrays.match_pattern(values, INTEGER_PATTERN)  # In SQLite, the key "7" references 7.
    return pc.if_else(is_integer, values, json_text.quote_strings(values))


class ForeignKeyGraph(Struct, frozen=True):
    """The foreign keys among `tables`, whose key columns are in the DuckDB tables `t0`, `t1` and so on.

    A row id combines the index of a table with a row number.
    """

    tables: Sequence[str]
    foreign_keys: Sequence[ForeignKey]

    def get_key_columns(self, table: str) -> list[KeyColumns]:
        """Return the distinct column lists through which `table` references or is referenced."""
        referencing = [key.columns for key in self.foreign_keys if key.table == table]
        referenced = [key.parent_columns for key in self.foreign_keys if key.parent == table]
        return list(dict.fromkeys(referencing + referenced))

    def get_column_name(self, table: str, columns: KeyColumns | None = None) -> str:
        """Return the DuckDB column that encodes `columns` of `table`, or by default its first extra key."""
        key_columns = self.get_key_columns(table)
        return f"k{key_columns.index(columns) if columns else len(key_columns)}"

    def get_table_alias(self, table: str) -> str:
        return f"t{self.tables.index(table)}"

    def format_row_id(self, table: str, row_number: str = "n") -> str:
        return f"({row_number} + {self.tables.index(table) << _ROW_BITS})"

    def decode_row_id(self, row_id: int) -> tuple[int, int]:
        """Return the table index and the row number of `row_id`."""
        return divmod(row_id, 1 << _ROW_BITS)

    def format_join(self, key: ForeignKey, join_type: str = "JOIN") -> str:
        """Return a FROM clause that joins the child table of `key`, as `c`, to its parent table, as `p`."""
        child_table, parent_table = self.get_table_alias(key.table), self.get_table_alias(key.parent)
        child_column = self.get_column_name(key.table, key.columns)
        parent_column = self.get_column_name(key.parent, key.parent_columns)
        return f"{child_table} c {join_type} {parent_table} p ON c.{child_column} = p.{parent_column}"

    def create_edges(self, connection: Any) -> None:
        connection.execute("CREATE TEMP TABLE edges (child BIGINT, parent BIGINT)")
        for key in self.foreign_keys:
            child_id, parent_id = self.format_row_id(key.table, "c.n"), self.format_row_id(key.parent, "p.n")
            connection.execute(f"INSERT INTO edges SELECT {child_id}, {parent_id} FROM {self.format_join(key)}")

    def propagate_labels(self, connection: Any, result_table: str, seed_query: str, *, to_descendants: bool) -> None:
        """Create `result_table` with the `id` and `mark` of `seed_query` and of all their descendants or ancestors.

        A recursive query cannot spill, so it handles only the levels beyond `_MAX_ITERATIVE_DEPTH`, where one
        statement per level would be slow.
        """
        source, target = ("parent", "child") if to_descendants else ("child", "parent")
        source_tables = {key.parent if to_descendants else key.table for key in self.foreign_keys}
        source_indices = sorted(map(self.tables.index, source_tables))
        step = f"SELECT {target}, mark FROM reached JOIN edges ON {source} = id"
        connection.execute(
            f"CREATE TEMP TABLE {result_table} AS SELECT *, 0 AS depth FROM ({seed_query}) seeds(id, mark)"
        )
        for depth in range(_MAX_ITERATIVE_DEPTH + 1):
            level = (
                f"SELECT id, mark FROM {result_table} WHERE depth = {depth} AND id >> {_ROW_BITS} IN {source_indices}"
            )
            if not connection.execute(f"{level} LIMIT 1").fetchall():
                break
            query = f"({level}) {step}" if depth < _MAX_ITERATIVE_DEPTH else f"({level} UNION {step}) FROM reached"
            connection.execute(  # One hash table per statement, since two can exceed the memory limit.
                f"CREATE OR REPLACE TEMP TABLE frontier(id, mark) AS WITH RECURSIVE reached AS {query};"
                "CREATE OR REPLACE TEMP TABLE frontier AS SELECT DISTINCT * FROM frontier;"
                f"INSERT INTO {result_table} SELECT *, {depth + 1} FROM frontier "
                f"ANTI JOIN {result_table} USING (id, mark)"
            )

    def format_labels_query(self, table: str, result_table: str) -> str:
        """Return a query for the row number `n` and the `mark` of the rows of `table` in `result_table`."""
        index = self.tables.index(table)
        return f"SELECT id - {index << _ROW_BITS} AS n, mark FROM {result_table} WHERE id >> {_ROW_BITS} = {index}"
