"""The rows of a spill, as blocks that can be read in any order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.limits import MAX_BATCH_CELLS
from runner.engine.spill.block_store import BlockRef, BlockStore
from runner.engine.spill.spilled_batch import SpilledBatch
from runner.engine.spill.statistics import SchemaStatistics


class Block(Struct, frozen=True):
    """A few consecutive batches. It is a `Partition`."""

    row_count: int
    size_bytes: int

    has_fixed_columns = False
    """Whether every block of the spill has the same columns."""

    def load_batches(self) -> Iterable[SpilledBatch]:
        raise NotImplementedError

    def delete_data(self) -> None:
        pass

    def read(self) -> Iterator[Batch]:
        return (spilled.batch for spilled in self.load_batches())

    def read_with_schema(
        self, types: Mapping[str, pa.DataType | None], canonical_names: Mapping[str, str]
    ) -> Iterator[Batch]:
        """Yield the batches cast to `types`. A batch is split if the columns that it lacks would add too many cells."""
        leaf_count = sum(map(_count_leaves, types.values()))
        for spilled in self.load_batches():
            columns = spilled.batch.columns.items()
            present_types = (spilled.typed_values.get(name, column.values).type for name, column in columns)
            max_row_count = MAX_BATCH_CELLS // max(1, leaf_count - sum(map(_count_leaves, present_types)))
            for part in spilled.split_rows(max(1, max_row_count)):
                yield part.cast_to_schema(types, canonical_names)


def _count_leaves(type_: pa.DataType | None) -> int:
    if type_ is None or not type_.num_fields:
        return 1
    return sum(_count_leaves(type_.field(index).type) for index in range(type_.num_fields))


class StoredBlock(Block, frozen=True):
    store: BlockStore
    ref: BlockRef

    def load_batches(self) -> list[SpilledBatch]:
        batches: list[SpilledBatch] = self.store.read_block(self.ref)
        return batches

    def delete_data(self) -> None:
        self.store.delete_block(self.ref)


class SpilledData(Struct, frozen=True):
    blocks: Sequence[Block]
    statistics: SchemaStatistics

    @property
    def row_count(self) -> int:
        return sum(block.row_count for block in self.blocks)

    @property
    def size_bytes(self) -> int:
        return sum(block.size_bytes for block in self.blocks)

    @property
    def row_bytes(self) -> int:
        return self.size_bytes // max(1, self.row_count)

    def read_batches(self) -> Iterator[Batch]:
        return (batch for block in self.blocks for batch in block.read())

    def delete_blocks(self) -> None:
        for block in self.blocks:
            block.delete_data()
