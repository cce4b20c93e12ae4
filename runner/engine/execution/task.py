"""Runs one partition through one stage."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

from msgspec import Struct, field

from connectors.batch.batch import Batch, split_if_too_large
from connectors.errors import attribute_errors
from connectors.interfaces import Partition, Writer
from runner.engine.execution.operator_tree import OperatorTree, OutputLeaf
from runner.engine.plan.context import TaskContext
from runner.engine.workers.memory import release_unused_memory

_FRAGMENTATION_FACTOR = 1.25


class TaskOutput(Struct):
    """One part of a task's result."""

    payloads: list[tuple[int, Any]] = field(default_factory=list)
    """Each with the id of its output."""
    writer_results: dict[int, list[Any]] = field(default_factory=dict)
    """From writers that ran within the task."""
    context: TaskContext | None = None


class PartitionTask(Struct, frozen=True):
    tree: OperatorTree
    partition: Partition
    flush_bytes: int
    """The size of the batches that are encoded into one payload."""
    is_distributed: bool = False
    runs_writers: bool = False
    driver_context: TaskContext | None = None
    """Set for an inline task, so that its warnings are kept if the consumer stops early."""

    @property
    def driver_tree(self) -> OperatorTree | None:
        """The tree whose writers the driver must run for this task."""
        return None if self.runs_writers else self.tree

    @property
    def work_bytes(self) -> int:
        return self.flush_bytes

    def __call__(self) -> Iterator[TaskOutput]:
        context = self.driver_context or TaskContext()
        writer_results = {}
        if self.runs_writers:
            writers = StageWriters(self.tree, context, encodes_local_outputs=False)
            for task_output in self._encode_partition(context):
                writers.write_payloads(task_output)
            writer_results = writers.close()
        else:
            yield from self._encode_partition(context)
        yield TaskOutput(writer_results=writer_results, context=None if self.driver_context else context)

    def _read_partition(self) -> Iterator[Batch]:
        """Delay `read` until the tree tracks the source's action."""
        yield from self.partition.read()

    def _encode_partition(self, context: TaskContext) -> Iterator[TaskOutput]:
        leaves = {leaf.id: leaf for leaf in self.tree.output_nodes}
        buffers: dict[int, list[Any]] = {}
        buffered_bytes = 0

        def flush_buffers() -> TaskOutput:
            task_output = TaskOutput()
            for leaf in map(leaves.__getitem__, list(buffers)):
                with context.track_action(leaf.action):
                    if self.is_distributed and leaf.output.encodes_to_local_disk:
                        task_output.payloads.append((leaf.id, buffers.pop(leaf.id)))
                    else:
                        task_output.payloads.append((leaf.id, leaf.output.encode_batches(buffers.pop(leaf.id))))
            return task_output

        def buffer_batch(leaf: OutputLeaf, batch: Batch) -> list[int]:
            with context.track_action(leaf.action):
                prepared = batch.apply_with_error_location(leaf.output.prepare_batch)
            buffers.setdefault(leaf.id, []).append(prepared)
            return [len(batch)]

        with closing(self.tree.process_batches(self._read_partition(), context)) as results:
            for leaf, batch in results:
                for row_count in split_if_too_large(batch, partial(buffer_batch, leaf)):
                    if row_count < len(batch):  # Each part of a sparse batch has expanded to the limit.
                        yield flush_buffers()
                buffered_bytes += batch.nbytes + 8 * len(batch)
                is_single_batch = len(buffers.get(leaf.id, ())) == 1
                if is_single_batch and buffered_bytes >= _FRAGMENTATION_FACTOR * self.flush_bytes:
                    release_unused_memory()  # A batch of this size fragments the Arrow memory pool.
                if buffered_bytes >= self.flush_bytes:
                    yield flush_buffers()
                    buffered_bytes = 0
        yield flush_buffers()


class StageWriters:
    """The writers of all outputs of one tree."""

    def __init__(self, tree: OperatorTree, context: TaskContext, *, encodes_local_outputs: bool) -> None:
        """With `encodes_local_outputs`, the tasks ran on other machines and left those outputs' batches unencoded."""
        self.tree, self._context, self._encodes_local_outputs = tree, context, encodes_local_outputs
        self._writers: dict[int, tuple[OutputLeaf, Writer]] = {}
        for leaf in tree.output_nodes:
            with attribute_errors(leaf.action):
                self._writers[leaf.id] = leaf, leaf.output.open_writer()

    def write_payloads(self, task_output: TaskOutput) -> None:
        for output_id, payload in task_output.payloads:
            leaf, writer = self._writers[output_id]
            with self._context.track_action(leaf.action):
                needs_encoding = self._encodes_local_outputs and leaf.output.encodes_to_local_disk
                writer.write(leaf.output.encode_batches(payload) if needs_encoding else payload)

    def close(self) -> dict[int, list[Any]]:
        writer_results = {}
        for output_id, (leaf, writer) in self._writers.items():
            with self._context.track_action(leaf.action):
                writer_results[output_id] = [writer.close()]
        return writer_results
