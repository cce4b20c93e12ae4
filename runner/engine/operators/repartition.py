"""Divides spilled rows into tasks for a user-defined function, which can be slow even on few rows."""

from collections.abc import Iterator, Sequence
from math import ceil

from msgspec import Struct

from connectors.batch.batch import Batch, concat_batches
from connectors.interfaces import Partition
from runner.engine.plan.config import ExecutionConfig
from runner.engine.spill.blocks import Block

_TASKS_PER_WORKER = 4


class TaskSize(Struct, frozen=True):
    """The constraints on the size of the tasks of `action`."""

    action: str
    worker_count: int | None = None
    batch_rows: int | None = None
    min_rows: int | None = None
    max_bytes: int | None = None


class _SlicedPartition(Struct, frozen=True):
    slices: Sequence[tuple[Partition, int, int]]
    """Each partition with a start and stop row, which are clamped to its bounds."""

    def read(self) -> Iterator[Batch]:
        batches = []
        for partition, start, stop in self.slices:
            for batch in partition.read():
                if start < len(batch) and stop > 0:
                    batches.append(batch.slice(max(0, start), stop - max(0, start)))
                start, stop = start - len(batch), stop - len(batch)
        yield concat_batches(batches)


def repartition_blocks(
    partitions: Sequence[Partition], blocks: Sequence[Block], task_size: TaskSize, config: ExecutionConfig
) -> list[Partition]:
    """Return the rows of `partitions` as one partition per task. `blocks` has the size of each input partition."""
    row_count = sum(block.row_count for block in blocks)
    if not row_count:
        return [partitions[0]]
    task_rows = _compute_task_rows(row_count, sum(block.size_bytes for block in blocks), task_size, config)
    tasks: list[list[tuple[Partition, int, int]]] = [[] for _ in range(ceil(row_count / task_rows))]
    start_row = 0
    for partition, block in zip(partitions, blocks, strict=True):
        end_row = start_row + block.row_count
        for task_index in range(start_row // task_rows, ceil(end_row / task_rows)):
            offset = task_index * task_rows - start_row
            tasks[task_index].append((partition, offset, offset + task_rows))
        start_row = end_row
    return list(map(_SlicedPartition, tasks))


def _compute_task_rows(row_count: int, size_bytes: int, task_size: TaskSize, config: ExecutionConfig) -> int:
    """Return the number of rows per task. The byte limit takes precedence over `min_rows` and `batch_rows`."""
    task_count = _TASKS_PER_WORKER * (task_size.worker_count or config.worker_count)
    batch_rows = task_size.batch_rows or 1
    target_rows = max(ceil(row_count / task_count), task_size.min_rows or 1)
    target_rows = ceil(target_rows / batch_rows) * batch_rows
    max_rows = (task_size.max_bytes or config.partitioning.partition_bytes) * row_count // size_bytes
    if max_rows > batch_rows:
        max_rows -= max_rows % batch_rows
    return max(1, min(target_rows, max_rows))
