"""A spill whose blocks read the source again."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from connectors.errors import attribute_errors
from connectors.interfaces import Partition
from runner.engine.plan.nodes import Scan
from runner.engine.prefetch import prefetch_items
from runner.engine.spill.blocks import Block, SpilledData
from runner.engine.spill.options import SpillOptions
from runner.engine.spill.spilled_batch import SpilledBatch

_PREFETCH_BATCH_COUNT = 4


class Replay(Struct, frozen=True):
    scan: Scan
    options: SpillOptions
    is_deferred: bool
    """Whether a destination loads the rows while they are read, which is faster with a prefetching thread."""

    def plan_blocks(self) -> SpilledData:
        replay_plan = self.scan.source.plan_replay(replace(self.scan.request, projection=self.options.projection))
        _, statistics = self.options.prepare_batch(replay_plan.sample)
        row_bytes = replay_plan.sample.nbytes // max(1, len(replay_plan.sample))
        blocks = [
            _ReplayedBlock(
                row_count=sized.row_count,
                size_bytes=max(sized.size_bytes, sized.row_count * row_bytes),  # Decoding may expand the values.
                partition=sized.partition,
                action=self.scan.action,
                prefetches=self.is_deferred,
            )
            for sized in replay_plan.partitions
        ]
        return SpilledData(blocks, statistics)


class _ReplayedBlock(Block, frozen=True):
    partition: Partition
    action: str
    prefetches: bool

    has_fixed_columns = True

    def load_batches(self) -> Iterator[SpilledBatch]:
        batches = self._read_partition()
        return prefetch_items(batches, _PREFETCH_BATCH_COUNT) if self.prefetches else batches

    def _read_partition(self) -> Iterator[SpilledBatch]:
        with attribute_errors(self.action):
            for batch in self.partition.read():
                yield SpilledBatch(batch, {}, frozenset())
