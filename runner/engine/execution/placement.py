"""Decides where each stage runs. No other module does."""

from collections.abc import Sequence

from msgspec.structs import replace

from connectors.limits import MIB
from runner.engine.execution.stages import Job, Placement, Stage
from runner.engine.plan.config import ExecutionConfig

MIN_WORKER_BYTES = 8 * MIB
"""For less input, starting workers takes longer than it saves."""
MIN_BUNDLED_JOBS = 8
MAX_DRIVER_THREADS = 8


def assign_placements(jobs: Sequence[Job], config: ExecutionConfig) -> list[Job]:
    """Return `jobs` with the placement of each stage set."""
    if not config.uses_workers:
        return list(jobs)
    total_bytes = sum(job.work_bytes for job in jobs)
    bundled_indices = {index for index, job in enumerate(jobs) if _can_bundle(job, config)}
    if len(bundled_indices) < (2 if config.is_distributed else MIN_BUNDLED_JOBS):
        bundled_indices = set()
    is_large = config.is_distributed or total_bytes >= MIN_WORKER_BYTES
    other_jobs = [job for index, job in enumerate(jobs) if index not in bundled_indices]
    scan_bytes = sum(stage.size_bytes for job in other_jobs for stage in job.levels[0])
    has_large_scans = (is_large and bool(bundled_indices)) or scan_bytes >= MIN_WORKER_BYTES

    def assign_stage(stage: Stage, job: Job) -> Stage:
        if _prefers_driver_threads(stage, job, config):
            return replace(stage, placement=Placement.DRIVER_THREADS)
        resources = stage.tree.resources
        if resources or config.is_distributed or (has_large_scans if stage.scan else is_large):
            backend = resources.backend if resources else None
            is_distributed = backend.startswith("ray") if backend else config.is_distributed
            return replace(stage, placement=Placement.WORKER_PER_PARTITION, is_distributed=is_distributed)
        return stage

    def assign_job(job: Job, *, is_bundled: bool) -> Job:
        if not is_bundled:
            return replace(job, levels=[[assign_stage(stage, job) for stage in level] for level in job.levels])
        placement = Placement.WORKER_PER_JOB if is_large or job.resources else Placement.INLINE
        levels = [[replace(stage, placement=placement) for stage in level] for level in job.levels]
        return replace(job, levels=levels, is_bundled=True)

    return [assign_job(job, is_bundled=index in bundled_indices) for index, job in enumerate(jobs)]


def _can_bundle(job: Job, config: ExecutionConfig) -> bool:
    """Return whether one worker should run all of `job`: it is small, or that keeps its rows off the driver."""
    if not config.is_distributed and job.size_bytes > config.partitioning.partition_bytes:
        return False
    requests = [resources for stage in job.stages if (resources := stage.tree.resources)]
    if len(requests) > 1 and any(resources.needs_dedicated_workers for resources in requests):
        return False
    if not job.stages or not job.sources or not all(source.is_serializable for source in job.sources):
        return False
    return not config.is_distributed or all(endpoint.is_remote for endpoint in job.endpoints)


def _prefers_driver_threads(stage: Stage, job: Job, config: ExecutionConfig) -> bool:
    """Return whether the rows are in the driver already, or are replayed and processed without the GIL."""
    if stage.tree.resources:
        return False
    if stage.port:
        dependency = job.dependencies[stage.port[0]]
        if dependency.operator.produces_rows_on_driver:
            return True
        is_replayed = dependency.spill_ids[0] in job.replays
    else:
        is_replayed = any(replay.scan.id == stage.tree.root_id for replay in job.replays.values())
    has_enough_threads = not config.is_distributed and config.worker_count <= MAX_DRIVER_THREADS
    return is_replayed and has_enough_threads and stage.tree.releases_gil
