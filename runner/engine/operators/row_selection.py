"""Blocking operators that select or label rows by key. DuckDB receives only the keys, so it cannot alter values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.interfaces import Partition
from connectors.types.column import Column
from runner.engine.operators.duckdb_runtime import open_duckdb, register_keys
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.context import TaskContext
from runner.engine.plan.nodes import Blocking, RowNode
from runner.engine.plan.operator import BlockingOperator, MapOperator
from runner.engine.spill.block_store import BlockRef, BlockStore
from runner.engine.spill.blocks import Block, SpilledData

_LABEL_BATCH_ROWS = 1 << 17


class KeyOperator(MapOperator):
    """Replaces the columns of a batch by the key columns `k0`, `k1` and so on, and keeps every row."""

    def compute_keys(self, batch: Batch, context: TaskContext) -> Sequence[pa.Array]:
        raise NotImplementedError

    def apply(self, batch: Batch, context: TaskContext) -> Batch:
        columns = {f"k{index}": Column(values) for index, values in enumerate(self.compute_keys(batch, context))}
        return Batch(columns, batch.row_indices, batch.provenance)


class RowSelectionOperator(BlockingOperator):
    """Has two inputs per plan: first the rows of all plans, then their keys in the same order."""

    label_column: str | None = None
    """The hidden column that receives the row labels. If None, rows are only kept or dropped."""

    def build_queries(
        self, connection: Any, key_spills: Sequence[SpilledData], key_columns: Sequence[list[str]], context: TaskContext
    ) -> Sequence[str]:
        """Return one query per plan, for the row number `n` and the TINYINT label `mark` of each row to keep.

        `connection` has `key_spills` as the tables `t0`, `t1` and so on, and `key_columns` has their column names.
        """
        raise NotImplementedError

    def apply_to_plans(
        self, action: str, plans: Sequence[RowNode], create_key_operator: Callable[[int], KeyOperator]
    ) -> list[RowNode]:
        """Return a plan of the selected rows for each of `plans`. `create_key_operator` receives the plan index."""
        key_plans = [plan.append_operator(action, create_key_operator(index)) for index, plan in enumerate(plans)]
        blocking = Blocking.from_plans(action, self, [*plans, *key_plans])
        return [blocking.create_port(index, plan.properties) for index, plan in enumerate(plans)]

    def execute(
        self, spills: Sequence[SpilledData], config: ExecutionConfig, context: TaskContext
    ) -> Sequence[Iterable[Partition]]:
        row_spills, key_spills = spills[: len(spills) // 2], spills[len(spills) // 2 :]
        outputs = []
        with open_duckdb(config, preserve_insertion_order=False) as connection:
            key_columns = [register_keys(connection, f"t{index}", spill) for index, spill in enumerate(key_spills)]
            queries = self.build_queries(connection, key_spills, key_columns, context)
            for spill, query in zip(row_spills, queries, strict=True):
                relation = connection.sql(f"SELECT n::BIGINT, mark::TINYINT FROM ({query}) ORDER BY n")
                reader = relation.to_arrow_reader(_LABEL_BATCH_ROWS)
                outputs.append(list(self._assign_labels(spill, reader, config.block_store)))
        return outputs

    def _assign_labels(
        self, spill: SpilledData, reader: pa.RecordBatchReader, store: BlockStore
    ) -> Iterator[Partition]:
        """Divide the row numbers and labels in `reader` among the blocks of `spill`."""
        buffer, record_batches, start_row = reader.schema.empty_table(), iter(reader), 0
        for block in spill.blocks:
            end_row = start_row + block.row_count
            while not len(buffer) or buffer[0][-1].as_py() < end_row:
                if (record_batch := next(record_batches, None)) is None:
                    break
                buffer = pa.concat_tables([buffer, pa.table(record_batch)])
            selected_count = pc.sum(pc.less(buffer[0], end_row)).as_py() or 0
            # A block without selected rows is still read if it may have columns that no other block has.
            if selected_count or not start_row or not block.has_fixed_columns:
                row_numbers, labels = (column.combine_chunks() for column in buffer.slice(0, selected_count).columns)
                row_labels = pc.scatter(labels, pc.subtract(row_numbers, start_row), max_index=block.row_count - 1)
                yield _SelectedRows(block, store, store.put_block(row_labels), self.label_column)
            buffer, start_row = buffer.slice(selected_count), end_row


class _SelectedRows(Struct, frozen=True):
    """The rows of `block` whose labels are not null."""

    block: Block
    store: BlockStore
    labels: BlockRef
    label_column: str | None

    def read(self) -> Iterator[Batch]:
        remaining_labels = self.store.read_block(self.labels)
        for batch in self.block.read():
            labels, remaining_labels = remaining_labels[: len(batch)], remaining_labels[len(batch) :]
            if self.label_column:
                batch = replace(batch, hidden_columns={**batch.hidden_columns, self.label_column: Column(labels)})
            yield batch.filter(labels.is_valid())
