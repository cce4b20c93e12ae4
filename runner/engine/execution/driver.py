"""The entry points of the engine. Each optimizes a logical plan, places its stages and runs them."""

import logging
from collections.abc import Generator
from contextlib import closing

from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.errors import RunnerError
from connectors.interfaces import Output
from connectors.redaction import redact
from runner.engine.execution.placement import assign_placements
from runner.engine.execution.scheduler import ProgressCallback, Scheduler
from runner.engine.execution.stages import compile_jobs
from runner.engine.optimizer.optimizer import optimize_plan
from runner.engine.optimizer.push_down_filter import push_down_filter
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.context import TaskContext
from runner.engine.plan.logical_plan import LogicalPlan, Speculation
from runner.engine.plan.nodes import RowNode, Scan
from runner.engine.plan.null_output import PayloadCollector
from runner.engine.plan.operator import SpeculationError
from runner.engine.plan.results import Results
from runner.engine.workers.manager import WorkerManager

_logger = logging.getLogger(__name__)


def execute_plan(
    plan: LogicalPlan,
    config: ExecutionConfig,
    workers: WorkerManager,
    context: TaskContext,
    report_progress: ProgressCallback | None = None,
) -> Results:
    """Run `plan` to its end, and add its metrics and warnings to `context`."""
    optimized, attempt_context = optimize_plan(plan, config), TaskContext()
    try:
        results = _execute_optimized(optimized, Scheduler(config, attempt_context, workers, report_progress))
        has_predicate = any(isinstance(node, Scan) and node.request.predicate for node in optimized.nodes)
        if not (has_predicate and attempt_context.lacks_required_field):
            return replace(results, context=context)
        attempt_context = TaskContext()
    finally:
        context.merge_context(attempt_context)
    _logger.info("a field is missing from the rows that were read, so the skipped rows are read too.")
    config = replace(config, disabled_rules=config.disabled_rules | {push_down_filter.__name__})
    return execute_plan(plan, config, workers, context, report_progress)


def _execute_optimized(plan: LogicalPlan, scheduler: Scheduler) -> Results:
    config = scheduler.config
    if _logger.isEnabledFor(logging.INFO):
        from runner.engine.execution.explain import explain_plan

        for line in explain_plan(plan, config):
            _logger.info("%s", redact(line))
    completed_ids: set[int] = set()
    for speculation in plan.speculations:
        if _try_speculation(speculation, scheduler):
            completed_ids |= speculation.output_ids
    scheduler.run_jobs(assign_placements(compile_jobs(plan.exclude_outputs(completed_ids), config), config))
    return Results(scheduler.context, scheduler.writer_results, plan.aliases)


def stream_batches(
    node: RowNode, config: ExecutionConfig, context: TaskContext, limit: int | None = None
) -> Generator[Batch]:
    """Yield the batches of `node` from this thread, reading no further ahead than its blocking operators need.

    `limit` is the number of rows after which the caller will stop.
    """
    config, output = replace(config, uses_workers=False), _BufferOutput([])
    plan = optimize_plan(LogicalPlan((replace(node.write_to(node.action, output), limit=limit),)), config)
    jobs = compile_jobs(plan, config)
    with closing(Scheduler(config, context, flushes_every_batch=True).iter_steps(jobs)) as steps:
        for _ in steps:
            while output.payloads:
                yield from output.payloads.pop(0)


class _BufferOutput(Output, Struct, frozen=True, dict=True):
    payloads: list[list[Batch]]

    def open_writer(self) -> PayloadCollector:
        return PayloadCollector(self.payloads)


def _try_speculation(speculation: Speculation, scheduler: Scheduler) -> bool:
    """Run a speculative plan, and add its results to `scheduler`. Return False if the original plan must run.

    An error of the source is raised, since it does not depend on the types. Any other error may.
    """
    config, context = scheduler.config, TaskContext()
    trial = replace(scheduler, context=context, writer_results={})
    try:
        with closing(trial.iter_steps(assign_placements(compile_jobs(speculation.plan, config), config))) as steps:
            for _ in steps:
                for _, speculator in speculation.speculators:
                    speculator.validate_progress(context)
        for action, speculator in speculation.speculators:
            with context.track_action(action):
                speculator.confirm_result(context)
    except RunnerError as error:
        if error.action == speculation.source_action and not isinstance(error, SpeculationError):
            raise
        _logger.info("speculate_types failed, so the source is read again: %s", error)
        if scheduler.workers:
            scheduler.workers.close()  # This stops the tasks that are still running.
        return False
    scheduler.context.merge_context(context)
    scheduler.writer_results.update(trial.writer_results)
    return True
