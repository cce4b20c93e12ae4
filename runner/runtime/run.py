"""One run: lock, recover, plan, execute, check, commit and report."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from connectors.errors import RunnerError, attribute_errors
from runner.actions.action_plan import ActionPlan
from runner.actions.context import RunContext
from runner.actions.input_files import InputFiles
from runner.actions.sink import CommitContext
from runner.engine.execution.driver import execute_plan
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.context import TaskContext
from runner.engine.plan.logical_plan import LogicalPlan
from runner.engine.plan.nodes import LogicalNode
from runner.engine.plan.results import Results
from runner.engine.workers.manager import WorkerManager
from runner.errors import CheckFailed
from runner.runtime import history
from runner.runtime.action_metrics import record_row_counts, validate_expected_fields
from runner.runtime.commit import CommitCoordinator
from runner.runtime.commit_log import COMMIT_LOG_PREFIX, CommitLog
from runner.runtime.input_fingerprint import InputFingerprint
from runner.runtime.options import RunOptions
from runner.runtime.recovery import recover_interrupted_runs
from runner.runtime.report import ActionReport, Report
from runner.runtime.state_reader import StoredStateReader
from runner.runtime.state_store import StateStore
from runner.workflow.graph import ActionNode, WorkflowGraph
from runner.workflow.planner import plan_workflow
from runner.workflow.state_keys import compute_digest, compute_params_key, create_endpoint, is_named_after_run
from runner.workflow.workflow_plan import WorkflowPlan


class RunListener:
    def report_progress(self, fraction: float, row_count: int) -> None:
        pass

    def report_waiting(self) -> None:
        """Called when another run holds a lock."""


def create_report(graph: WorkflowGraph, options: RunOptions) -> Report:
    def is_child_input(node: ActionNode) -> bool:
        return node.is_declared and node.action.is_child_workflow

    def iter_visible_inputs(node: ActionNode) -> Iterator[str]:
        for dependency in map(graph.nodes.__getitem__, node.dependencies):
            yield from iter_visible_inputs(dependency) if is_child_input(dependency) else [dependency.name]

    actions = [
        ActionReport(node.name, node.type, list(dict.fromkeys(iter_visible_inputs(node))))
        for node in graph.active_nodes
        if not is_child_input(node)
    ]
    started_at = graph.run.started_at.isoformat(timespec="seconds")
    return Report(graph.name, graph.run.id, started_at, dry_run=options.dry_run, actions=actions)


class Run:
    def __init__(self, graph: WorkflowGraph, options: RunOptions, listener: RunListener | None = None) -> None:
        self._graph, self._options, self._listener = graph, options, listener or RunListener()
        self._context = TaskContext()
        self._resources = ExitStack()
        """The locks and sessions that last as long as the run."""
        self.report = create_report(graph, options)

    def run(self) -> Report:
        """Run the workflow. `report` is filled in whether this returns or raises."""
        start_time, report = time.perf_counter(), self.report
        history_state = None
        try:
            with attribute_errors(""), self._resources:
                state = StateStore(self._graph, self._options.state)
                log_key = COMMIT_LOG_PREFIX + compute_params_key(self._graph)
                self._lock_key(state, log_key)
                history_state = None if self._options.dry_run else state
                self._run_locked(state, log_key)
            report.status, report.exit_code = "succeeded", 0
            return report
        except RunnerError as error:
            report.error, report.exit_code = str(self._graph.attach_position(error)), error.exit_code
            self._mark_failed({error.action})
            raise
        except KeyboardInterrupt as interrupt:
            report.error, report.exit_code = "the run was stopped.", getattr(interrupt, "exit_code", 130)
            raise
        finally:
            self._finalize_report(time.perf_counter() - start_time, history_state)

    def _finalize_report(self, seconds: float, history_state: StateStore | None) -> None:
        report = self.report
        report.seconds, report.spilled_bytes = round(seconds, 3), self._context.spilled_bytes
        report.warnings = [*self._graph.warnings, *self._context.warning_messages]
        for action in report.actions:
            action.seconds = round(self._context.seconds[action.name], 3)
        try:
            if history_state:
                history.record_run(history_state, report)
        except RunnerError as error:
            report.warnings.append(f"this run is not in the history: {error}")

    def _mark_failed(self, actions: Collection[str]) -> None:
        for action in self.report.actions:
            if action.name in actions:
                action.status = "failed"

    def _lock_key(self, state: StateStore, key: str) -> None:
        on_wait = self._listener.report_waiting if self._options.wait else None
        self._resources.enter_context(state.acquire_lock(key, on_wait))

    def _run_locked(self, state: StateStore, log_key: str) -> None:
        graph, options = self._graph, self._options
        warn = partial(self._context.add_warning, action="")
        completed_log = recover_interrupted_runs(graph, state, log_key, options, warn)
        config = options.create_execution_config(graph.run.id)
        coordinator = CommitCoordinator(state, log_key, CommitLog(graph.run.id, config.temp_directory))
        try:
            with ExitStack() as read_resources:
                run = RunContext(
                    info=graph.run,
                    workflow_id=compute_digest([graph.name, log_key]),
                    config=config,
                    state=StoredStateReader(lambda: state, log_key, partial(self._lock_key, state)),
                    task_context=self._context,
                    read_resources=read_resources,
                    commit_resources=self._resources,
                    full_refresh=options.full_refresh,
                )
                plan = plan_workflow(graph, graph.active_nodes, run)
                fingerprint = InputFingerprint(plan)
                coordinator.begin_writes(plan.sinks)
                results = self._execute_plan(plan, fingerprint.outputs)
            coordinator.log.inputs = fingerprint.compute_digest(results)
            if completed_log and completed_log.inputs and completed_log.inputs == coordinator.log.inputs:
                warn("that run has appended these same inputs, so this one does nothing more.")
                record_row_counts(plan, results, self.report.actions, plan.actions)
            else:
                self._check_and_commit(plan, results, coordinator)
        finally:
            self.report.outputs = [
                replace(output, published=output.action in coordinator.committed_actions)
                for output in self.report.outputs
            ]
            self.report.published |= any(output.published for output in self.report.outputs)
            if coordinator.log.phase == "staging":
                with suppress(RunnerError):  # The log stays, so the next run removes the rest.
                    coordinator.discard_run()

    def _execute_plan(self, plan: WorkflowPlan, extra_outputs: Sequence[LogicalNode]) -> Results:
        logical_plan, config = plan.logical_plan, plan.run.config
        if extra_outputs:
            logical_plan = replace(logical_plan, outputs=(*logical_plan.outputs, *extra_outputs))
        with closing(self._options.create_worker_manager()) as workers:
            try:
                results = execute_plan(logical_plan, config, workers, self._context, self._listener.report_progress)
            except RunnerError as error:
                hints = (sink.error_hints.get(error.action) for _, sink in plan.sinks)
                if error.location and (hint := next(filter(None, hints), None)):
                    error.message += f" {hint}"
                raise
            execute_outputs = partial(self._execute_followup, config, workers)
            followups: list[LogicalNode] = []
            destinations = set(plan.destinations.values())
            for node, sink in plan.sinks:
                with self._context.track_action(node.name):
                    followups += sink.plan_followup(results, destinations)
            if followups:
                results.writer_results.update(execute_outputs(followups).writer_results)
            for name, action_plan in plan.actions.items():
                with self._context.track_action(name):
                    for reconcile in action_plan.reconciliations:
                        reconcile(results, execute_outputs)
        return results

    def _execute_followup(
        self, config: ExecutionConfig, workers: WorkerManager, outputs: Sequence[LogicalNode]
    ) -> Results:
        """Execute `outputs`. Their row counts are dropped, because those of the actions are complete."""
        context = TaskContext()
        results = execute_plan(LogicalPlan(tuple(outputs)), config, workers, context)
        self._context.spilled_bytes += context.spilled_bytes
        return results

    def _check_and_commit(self, plan: WorkflowPlan, results: Results, coordinator: CommitCoordinator) -> None:
        skipped_actions = {node.name for node in self._graph.active_nodes if plan.has_nothing_new(node)}
        record_row_counts(plan, results, self.report.actions, skipped_actions)
        for action in self.report.actions:
            action.incremental = bool(plan.list_incremental_sources([action.name]))
        self._validate_skipped_sinks(plan, skipped_actions)
        validate_expected_fields(plan, self._context)
        active_plans = {name: action for name, action in plan.actions.items() if name not in skipped_actions}
        self._evaluate_checks(active_plans, results)
        context = CommitContext(
            results=results,
            input_files=InputFiles([file for reads in plan.reads for file in reads.files]),
            input_tables={table for reads in plan.reads for table in reads.tables},
            reports=self.report.outputs,
        )
        compute_state = partial(_compute_next_state, active_plans, results)
        coordinator.commit_writes(context, skipped_actions, compute_state, dry_run=self._options.dry_run)
        self.report.published = not self._options.dry_run

    def _validate_skipped_sinks(self, plan: WorkflowPlan, skipped_actions: Collection[str]) -> None:
        """A skipped sink has written its destination before, unless its sources have never had a row."""
        for node in self._graph.active_nodes:
            if node.name in skipped_actions and node.action.is_sink:
                sources = (plan.actions[name] for name in plan.list_incremental_sources(node.dependencies))
                is_resumed = any(reads.is_resumed for source in sources for reads in source.reads)
                with self._context.track_action(node.name):
                    if is_resumed and not is_named_after_run(node, self._graph.run):
                        node.action.validate_skipped_write(create_endpoint(node, self._graph.run))

    def _evaluate_checks(self, action_plans: Mapping[str, ActionPlan], results: Results) -> None:
        for name, action_plan in action_plans.items():
            with self._context.track_action(name):
                self.report.checks += [evaluate(results) for evaluate in action_plan.checks]
        errors = [
            self._graph.nodes[check.action].attach_position(
                RunnerError(f'the check "{check.check}" failed: {check.detail}.', config_path=("checks", check.index))
            )
            for check in self.report.checks
            if not check.passed
        ]
        if errors:
            self._mark_failed({error.action for error in errors})
            raise CheckFailed("\n".join(map(str, errors)))


def _compute_next_state(action_plans: Mapping[str, ActionPlan], results: Results) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for name, action_plan in action_plans.items():
        with attribute_errors(name):
            state |= {key: compute_value(results) for key, compute_value in action_plan.state_updates.items()}
    return state
