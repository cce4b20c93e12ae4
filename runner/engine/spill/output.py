"""The output that writes a spill."""

from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.interfaces import Output
from runner.engine.spill.block_store import BlockStore
from runner.engine.spill.blocks import Block, SpilledData, StoredBlock
from runner.engine.spill.options import SpillOptions
from runner.engine.spill.spilled_batch import SpilledBatch
from runner.engine.spill.statistics import SchemaStatistics


class SpillOutput(Output, Struct, frozen=True, dict=True):
    options: SpillOptions
    store: BlockStore

    releases_gil = True

    @property
    def encodes_to_local_disk(self) -> bool:
        return not self.store.is_remote

    def prepare_batch(self, batch: Batch) -> tuple[SpilledBatch, SchemaStatistics]:
        return self.options.prepare_batch(batch)

    def encode_batches(self, prepared: list[tuple[SpilledBatch, SchemaStatistics]]) -> tuple[Block, SchemaStatistics]:
        batches, statistics = zip(*prepared, strict=True)
        ref = self.store.put_block(list(batches))
        row_count = sum(len(spilled.batch) for spilled in batches)
        return StoredBlock(row_count, ref.size_bytes, self.store, ref), SchemaStatistics.merge_all(statistics)

    def open_writer(self) -> _SpillWriter:
        return _SpillWriter([], SchemaStatistics())


class _SpillWriter(Struct):
    blocks: list[Block]
    statistics: SchemaStatistics

    def write(self, payload: tuple[Block, SchemaStatistics]) -> None:
        block, statistics = payload
        self.blocks.append(block)
        self.statistics = SchemaStatistics.merge_all([self.statistics, statistics])

    def close(self) -> SpilledData:
        return SpilledData(self.blocks, self.statistics)
