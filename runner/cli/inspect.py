"""`runner validate`, `plan` and `history`."""

from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from connectors.batch.projection import Projection
from connectors.errors import RunnerError
from runner.cli.console import format_count, format_table, print_output, print_status, print_warning
from runner.dataset.dataset import Dataset, Member
from runner.engine.execution.explain import explain_plan
from runner.engine.optimizer.optimizer import optimize_plan
from runner.engine.optimizer.push_down_projection import push_down_projection
from runner.engine.plan.nodes import Scan
from runner.errors import WorkflowError
from runner.runtime.history import read_history
from runner.runtime.options import RunOptions
from runner.runtime.read_only import plan_read_only
from runner.runtime.state_store import StateStore
from runner.workflow.graph import ActionNode
from runner.workflow.loader import load_graph
from runner.workflow.workflow_plan import WorkflowPlan


def validate_workflows(files: Sequence[str], params: Mapping[str, str]) -> None:
    errors: list[RunnerError] = []
    for file in files:
        try:
            _validate_workflow(file, params, is_child=False)
        except WorkflowError as error:
            try:
                _validate_workflow(file, params, is_child=True)
            except WorkflowError as child_error:
                errors += min(error, child_error, key=lambda candidate: len(candidate.problems)).problems
    if errors:
        raise WorkflowError(errors)


def _validate_workflow(file: str, params: Mapping[str, str], is_child: bool) -> None:
    for warning in load_graph(file, params, offline=True, is_child=is_child).warnings:
        print_warning(warning)
    print_status(f'{file}: valid only as a child workflow, because it reads "input"' if is_child else f"{file}: valid")


def print_plan(file: str, params: Mapping[str, str], options: Mapping[str, Any], *, explain: bool) -> None:
    graph = load_graph(file, params)
    with plan_read_only(graph, graph.active_nodes, RunOptions(**options)) as plan:
        config = plan.run.config
        if explain:
            print_output("\n".join(explain_plan(optimize_plan(plan.logical_plan, config), config)))
            return
        projections = _find_projections(plan)
        for node in graph.active_nodes:
            inputs = ", ".join(dict.fromkeys(node.dependencies))
            print_output(f"{node.name} ({node.type}) <- {inputs}" if inputs else f"{node.name} ({node.type})")
            print_output(_describe_members(plan, node, projections))


def _find_projections(plan: WorkflowPlan) -> dict[int, Projection]:
    """Return the columns that each scan reads, by its id."""
    optimized = push_down_projection(plan.logical_plan, plan.run.config)
    return {node.id: node.request.projection for node in optimized.nodes if isinstance(node, Scan)}


def _describe_members(plan: WorkflowPlan, node: ActionNode, projections: Mapping[int, Projection]) -> str:
    action_plan = plan.actions[node.name]
    members = (plan.inputs.get(node.name, Dataset()) if node.action.is_sink else action_plan.dataset).members
    if not members:
        return "  nothing new" if node.name not in plan.inputs or action_plan.is_incremental else "  no members"
    heading, details = "", ["" for _ in members]
    if node.action.is_sink:
        destinations = plan.destinations
        heading, details = "destination", [destinations.get((node.name, member.label), "") for member in members]
    elif node.action.takes_input == "no":
        heading, details = "columns read", [_describe_columns(member, projections) for member in members]
    rows = [
        [f"  {member.source_filename}", member.name, detail] for member, detail in zip(members, details, strict=True)
    ]
    return format_table([["  file", "table", heading], *rows])


def _describe_columns(member: Member, projections: Mapping[int, Projection]) -> str:
    projection = projections.get(member.node.list_chain()[-1].id)
    if projection is None:
        return "not decoded"
    if projection.all_columns:
        return "all"
    return ", ".join(sorted(projection.names | projection.deferred_names)) or "none (rows are counted)"


def print_history(file: str, state: str | None, jsonl: bool) -> None:
    runs = read_history(StateStore(load_graph(file, offline=True), state))
    if jsonl:
        for run in runs:
            print_output(orjson.dumps(run).decode())
    elif runs:
        rows = [
            [
                run["started_at"],
                run["status"],
                f"{run['seconds']:.1f}",
                format_count(run["rows_written"]),
                run["run_id"],
                run["error"] or "",
            ]
            for run in runs
        ]
        header = ["started", "status", "seconds", "rows written", "run", "error"]
        print_output(format_table([header, *rows], right_aligned=(2, 3)))
    else:
        print_status(f"{file} has not run yet.")
