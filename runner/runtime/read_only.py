"""Plans a workflow or reads an action's rows without writing anything: for `plan`, `preview` and the Python API."""

import shutil
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from connectors.batch.batch import Batch
from connectors.errors import RunnerError, attribute_errors
from runner.actions.context import RunContext
from runner.dataset.dataset import Member
from runner.dataset.plans import infer_member_types
from runner.engine.execution.driver import execute_plan, stream_batches
from runner.engine.plan.context import TaskContext
from runner.engine.plan.logical_plan import LogicalPlan
from runner.engine.plan.nodes import RowNode, create_node_id
from runner.engine.spill.statistics import InferenceOptions
from runner.runtime.action_metrics import validate_expected_fields
from runner.runtime.options import RunOptions
from runner.runtime.state_reader import StoredStateReader
from runner.runtime.state_store import StateStore
from runner.workflow.graph import ActionNode, WorkflowGraph
from runner.workflow.planner import plan_workflow
from runner.workflow.workflow_plan import WorkflowPlan


@contextmanager
def plan_read_only(
    graph: WorkflowGraph, nodes: Sequence[ActionNode], options: RunOptions, *, is_lazy: bool = False
) -> Iterator[WorkflowPlan]:
    """Plan `nodes`. An incremental source has the rows that the next run would read."""
    config = options.create_execution_config(f"{graph.run.id}-{create_node_id()}")
    try:
        with attribute_errors(""), ExitStack() as resources:
            resources.callback(shutil.rmtree, config.temp_directory, ignore_errors=True)
            run = RunContext(
                info=graph.run,
                workflow_id="",
                config=config,
                state=StoredStateReader(partial(StateStore, graph, options.state)),
                task_context=TaskContext(),
                read_resources=resources,
                commit_resources=resources,
                full_refresh=options.full_refresh,
                is_lazy=is_lazy,
            )
            yield plan_workflow(graph, nodes, run)
    except RunnerError as error:
        raise graph.attach_position(error) from error.__cause__


def read_action_batches(
    graph: WorkflowGraph,
    action: str | None,
    options: RunOptions,
    inference_options: InferenceOptions | None,
    warn: Callable[[str], None],
    *,
    is_lazy: bool,
    limit: int | None = None,
) -> Generator[tuple[Member, Iterator[Batch]]]:
    """Yield each member of `action` with its batches.

    If `is_lazy`, this thread reads them on demand, and `limit` is the number of rows that the caller takes of each
    member. Otherwise the workers read all of them first.
    """
    node = graph.find_node(action)
    with plan_read_only(graph, graph.get_upstream_nodes([node.name]), options, is_lazy=is_lazy) as plan:
        try:
            members = plan.actions[node.name].dataset.members
            with attribute_errors(node.name):
                typed = infer_member_types(node.name, members, inference_options) if inference_options else members
                row_nodes = [member.plan for member in typed]
            streams = (
                _stream_nodes(plan, row_nodes, limit) if is_lazy else _spill_nodes(plan, node.name, row_nodes, options)
            )
            with closing(streams):
                for index, batches in enumerate(streams):
                    yield members[index], batches
        finally:
            for message in (*graph.warnings, *plan.run.task_context.warning_messages):
                warn(message)


def _stream_nodes(plan: WorkflowPlan, nodes: Sequence[RowNode], limit: int | None) -> Generator[Iterator[Batch]]:
    exhausted_nodes = []

    def stream_node(node: RowNode) -> Generator[Batch]:
        yield from stream_batches(node, plan.run.config, plan.run.task_context, limit)
        exhausted_nodes.append(node)

    for node in nodes:
        with closing(stream_node(node)) as batches:
            yield batches
    if len(exhausted_nodes) == len(nodes):
        validate_expected_fields(plan, plan.run.task_context)


def _spill_nodes(
    plan: WorkflowPlan, action: str, nodes: Sequence[RowNode], options: RunOptions
) -> Generator[Iterator[Batch]]:
    spills = tuple(node.spill_rows(action) for node in nodes)
    with closing(options.create_worker_manager()) as workers:
        results = execute_plan(LogicalPlan(spills), plan.run.config, workers, plan.run.task_context)
    validate_expected_fields(plan, results.context)
    for spill in spills:
        yield results.get_spilled_data(spill).read_batches()
