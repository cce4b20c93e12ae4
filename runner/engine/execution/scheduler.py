"""The scheduler loop: submits the tasks of placed jobs, and feeds their payloads to the writers in row order."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import chain, zip_longest
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from connectors.grouping import group_by
from connectors.interfaces import InMemoryPartition, Partition
from connectors.limits import MIB
from runner.engine.execution.operator_tree import OperatorTree
from runner.engine.execution.placement import MAX_DRIVER_THREADS
from runner.engine.execution.stages import Job, Placement, Stage, StageDependency
from runner.engine.execution.task import PartitionTask, StageWriters, TaskOutput
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.context import TaskContext
from runner.engine.plan.properties import ResourceRequest
from runner.engine.workers.manager import WorkerManager
from runner.engine.workers.pool import InlineExecutor, TaskExecutor, create_thread_pool

MAX_CONCURRENT_REQUESTS = 16
_PROGRESS_INTERVAL_SECONDS = 0.05

type ProgressCallback = Callable[[float, int], None]
"""Receives the completed fraction of the work, and the number of rows read."""


class _TaskGroup(Struct, frozen=True):
    """Tasks that run on the same executor."""

    placement: Placement
    resources: ResourceRequest | None
    tasks: Generator[PartitionTask] | Generator[JobBundleTask]
    is_distributed: bool = False


class Scheduler(Struct):
    config: ExecutionConfig
    context: TaskContext
    workers: WorkerManager | None = None
    """None runs every placement inline, as within a worker."""
    report_progress: ProgressCallback | None = None
    flushes_every_batch: bool = False
    writer_results: dict[int, list[Any]] = field(default_factory=dict)
    _partitions_by_blocking_id: dict[int, Sequence[Iterable[Partition]]] = field(default_factory=dict)

    def run_jobs(self, jobs: Sequence[Job]) -> None:
        for _ in self.iter_steps(jobs):
            pass

    def iter_steps(self, jobs: Sequence[Job]) -> Generator[None]:
        """Run `jobs`, and yield after each task output is written. Closing the generator stops them."""
        total_bytes, done_bytes = sum(job.work_bytes for job in jobs) or 1, 0
        scan_ids = [stage.tree.root_id for job in jobs for stage in job.levels[0]]
        next_report_time = 0.0
        for group in self._iter_task_groups(jobs):
            writers: StageWriters | None = None
            with ExitStack() as stack:
                tasks: Iterable[PartitionTask | JobBundleTask] = stack.enter_context(closing(group.tasks))
                executor = self._open_executor(group, stack)
                for task, task_outputs in stack.enter_context(closing(executor.map(tasks))):
                    if writers is None or writers.tree is not task.driver_tree:
                        self._close_writers(writers)
                        writers = self._open_writers(task.driver_tree, group)
                    for task_output in task_outputs:
                        self._receive_output(task_output, writers)
                        yield
                    done_bytes += task.work_bytes
                    if self.report_progress and time.monotonic() >= next_report_time:
                        next_report_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
                        row_count = sum(self.context.row_counts[scan_id] for scan_id in scan_ids)
                        self.report_progress(min(1.0, done_bytes / total_bytes), row_count)
            self._close_writers(writers)

    def _open_executor(self, group: _TaskGroup, stack: ExitStack) -> TaskExecutor:
        if self.workers is None or group.placement is Placement.INLINE:
            return InlineExecutor()
        if group.placement is Placement.DRIVER_THREADS:
            return stack.enter_context(closing(create_thread_pool(min(self.config.worker_count, MAX_DRIVER_THREADS))))
        return self.workers.get_pool(group.resources)

    def _receive_output(self, task_output: TaskOutput, writers: StageWriters | None) -> None:
        if writers:
            writers.write_payloads(task_output)
        for output_id, results in task_output.writer_results.items():
            self.writer_results.setdefault(output_id, []).extend(results)
        if task_output.context:
            self.context.merge_context(task_output.context)

    def _open_writers(self, tree: OperatorTree | None, group: _TaskGroup) -> StageWriters | None:
        return StageWriters(tree, self.context, encodes_local_outputs=group.is_distributed) if tree else None

    def _close_writers(self, writers: StageWriters | None) -> None:
        if writers:
            self.writer_results.update(writers.close())

    def _iter_task_groups(self, jobs: Sequence[Job]) -> Iterator[_TaskGroup]:
        """Yield the bundled jobs, and then the other jobs level by level. Each group must end before the next."""
        bundled_jobs = (job for job in jobs if job.is_bundled)
        for (placement, resources), group in group_by(
            bundled_jobs, lambda job: (job.stages[0].placement, job.resources)
        ).items():
            yield _TaskGroup(placement, resources, _bundle_jobs(group, self.config))
        jobs = [job for job in jobs if not job.is_bundled]
        self._plan_replays(jobs)
        dependencies = {node_id: dependency for job in jobs for node_id, dependency in job.dependencies.items()}
        for levels in zip_longest(*(job.levels for job in jobs), fillvalue=()):
            for (placement, resources), stages in group_by(
                chain.from_iterable(levels), lambda stage: (stage.placement, stage.tree.resources)
            ).items():
                yield _TaskGroup(placement, resources, self._iter_tasks(stages, dependencies), stages[0].is_distributed)
        for job in jobs:
            self._release_spills(job)

    def _plan_replays(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            for spill_id, replay in job.replays.items():
                with self.context.track_action(replay.scan.action):
                    data = replay.plan_blocks()
                self.writer_results[spill_id] = [data]
                self.context.row_counts[spill_id] = data.row_count

    def _release_spills(self, job: Job) -> None:
        """Count the spilled bytes of `job`, and delete the inputs of its blocking operators."""
        self.context.spilled_bytes += sum(self.writer_results[spill_id][0].size_bytes for spill_id in job.spill_ids)
        for spill_id in job.blocking_spill_ids:
            self.writer_results.pop(spill_id)[0].delete_blocks()

    def _iter_tasks(
        self, stages: Sequence[Stage], dependencies: Mapping[int, StageDependency]
    ) -> Generator[PartitionTask]:
        flush_bytes = 0 if self.flushes_every_batch else self.config.partitioning.partition_bytes
        for stage in stages:
            is_inline = self.workers is None or stage.placement is Placement.INLINE
            with closing(self._iter_partitions(stage, dependencies)) as partitions:
                while (partition := self._get_next_partition(stage, partitions)) is not None:
                    yield PartitionTask(
                        tree=stage.tree,
                        partition=partition,
                        flush_bytes=flush_bytes,
                        is_distributed=stage.is_distributed,
                        runs_writers=stage.writes_on_workers,
                        driver_context=self.context if is_inline else None,
                    )

    def _get_next_partition(self, stage: Stage, partitions: Iterator[Partition]) -> Partition | None:
        with self.context.track_action(stage.tree.action):
            return next(partitions, None)

    def _iter_partitions(self, stage: Stage, dependencies: Mapping[int, StageDependency]) -> Generator[Partition]:
        partitions: Iterable[Partition]
        if stage.scan:
            partitions = stage.scan.source.plan_partitions(stage.scan.request)
        else:
            assert stage.port
            blocking_id, index = stage.port
            if blocking_id not in self._partitions_by_blocking_id:
                dependency = dependencies[blocking_id]
                spills = [self.writer_results[spill_id][0] for spill_id in dependency.spill_ids]
                outputs = dependency.operator.execute(spills, self.config, self.context)
                self._partitions_by_blocking_id[blocking_id] = outputs
            partitions = self._partitions_by_blocking_id[blocking_id][index]
        if stage.reads_on_driver:
            partitions = (InMemoryPartition([batch]) for partition in partitions for batch in partition.read())
        yield from partitions


class JobBundleTask(Struct, frozen=True):
    """Runs whole jobs, from their sources to their staged outputs."""

    jobs: Sequence[Job]
    config: ExecutionConfig

    driver_tree = None

    @property
    def work_bytes(self) -> int:
        return sum(job.work_bytes for job in self.jobs)

    def __call__(self) -> Iterator[TaskOutput]:
        if not all(map(_is_latency_bound, self.jobs)):
            yield self._run_jobs(self.jobs)
            return
        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as threads:
            yield from threads.map(self._run_jobs, ([job] for job in self.jobs))

    def _run_jobs(self, jobs: Sequence[Job]) -> TaskOutput:
        scheduler = Scheduler(self.config, TaskContext())
        for job in jobs:
            scheduler.run_jobs([replace(job, is_bundled=False)])
        return TaskOutput(writer_results=scheduler.writer_results, context=scheduler.context)


def _bundle_jobs(jobs: Sequence[Job], config: ExecutionConfig) -> Generator[JobBundleTask]:
    total_bytes = sum(job.size_bytes for job in jobs)
    target_bytes = min(config.partitioning.block_bytes, total_bytes // (4 * config.worker_count))
    worker_config = replace(config, worker_count=1)
    bundle: list[Job] = []
    bundle_bytes = 0
    for job in jobs:
        bundle.append(job)
        bundle_bytes += job.size_bytes
        has_enough_requests = len(bundle) >= MAX_CONCURRENT_REQUESTS or not _is_latency_bound(job)
        if (bundle_bytes >= target_bytes and has_enough_requests) or job is jobs[-1]:
            yield JobBundleTask(bundle, worker_config)
            bundle, bundle_bytes = [], 0


def _is_latency_bound(job: Job) -> bool:
    return job.size_bytes < MIB and not job.resources and any(endpoint.is_remote for endpoint in job.endpoints)
