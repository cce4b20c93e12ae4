"""Completes or discards the runs that were interrupted."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from connectors.errors import RunnerError, attribute_errors
from runner.actions import load_action_class
from runner.actions.sink import Committer, RecoveryContext
from runner.errors import LockHeld
from runner.runtime.commit import CommitCoordinator
from runner.runtime.commit_log import COMMIT_LOG_PREFIX, CommitLog, LoggedSink, read_commit_log
from runner.runtime.options import RunOptions
from runner.runtime.state_store import StateStore
from runner.workflow.graph import WorkflowGraph
from runner.workflow.state_keys import create_endpoint

_ABANDON_HINT = "Or give that run up with --abandon; rows that it has appended already may then be loaded again."


def recover_interrupted_runs(
    graph: WorkflowGraph, state: StateStore, own_log_key: str, options: RunOptions, warn: Callable[[str], None]
) -> CommitLog | None:
    """Recover every run whose lock is free, whatever its params.

    Returns the log of the run with this run's params, if that run had to be completed.
    """
    completed_log = None
    for key in state.list_keys(COMMIT_LOG_PREFIX):
        with suppress(LockHeld), ExitStack() as stack:
            if key != own_log_key:
                stack.enter_context(state.acquire_lock(key))
            if (log := read_commit_log(state, key)) and _recover_run(graph, state, key, log, options, warn):
                completed_log = log if key == own_log_key else completed_log
    return completed_log


def _recover_run(
    graph: WorkflowGraph, state: StateStore, key: str, log: CommitLog, options: RunOptions, warn: Callable[[str], None]
) -> bool:
    """Return whether the run was completed."""

    def create_coordinator() -> CommitCoordinator:
        return CommitCoordinator(state, key, log, [_create_committer(graph, state, entry) for entry in log.sinks])

    if log.phase != "staging" and options.dry_run:
        raise RunnerError(f"run {log.run} stopped while it was publishing. Run without --dry-run first, to finish it.")
    if options.abandon or log.phase == "staging":
        try:
            create_coordinator().abandon_run()
        except RunnerError as error:
            warn(f"could not clean up after run {log.run}: {error}")
        if log.phase == "publishing":
            warn(f"gave up run {log.run}; what it had published stays.")
        return False
    try:
        is_published = create_coordinator().recover_run()
    except LockHeld:
        raise
    except RunnerError as error:
        raise RunnerError(
            f"run {log.run} stopped while it was publishing, and cannot be finished: {error} {_ABANDON_HINT}"
        ) from error
    if is_published:
        warn(f"finished publishing run {log.run}, which had been stopped.")
    return is_published


def _create_committer(graph: WorkflowGraph, state: StateStore, entry: LoggedSink) -> Committer[Any]:
    action_class, node = load_action_class(entry.action_type), graph.nodes.get(entry.action)
    is_compatible = node and node.action.connects_to == action_class.connects_to
    context = RecoveryContext(
        endpoint=create_endpoint(node, graph.run) if node and is_compatible else None,
        database_connections=[
            other.connection for other in graph.nodes.values() if other.action.connects_to == "database"
        ],
        state_store=state.store,
    )
    with attribute_errors(entry.action):
        return action_class.create_committer(context)
