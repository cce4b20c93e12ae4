"""Derives each action's row counts and missing-field errors from the results of an execution."""

from collections.abc import Collection, Iterable, Sequence

from connectors.errors import RunnerError, attribute_errors, suggest_name
from connectors.grouping import group_by
from runner.dataset.dataset import Dataset, SplitInfo
from runner.dataset.plans import list_plans
from runner.engine.plan.context import TaskContext
from runner.engine.plan.nodes import RowNode
from runner.engine.plan.results import Results
from runner.runtime.report import ActionReport
from runner.workflow.workflow_plan import WorkflowPlan


def validate_expected_fields(plan: WorkflowPlan, context: TaskContext) -> None:
    """Raise for a field that no row has. For an increment, whose rows may just lack it, add a warning."""
    for (action, expected), (location, names) in context.missing_fields.items():
        if (action, expected) in context.found_fields:
            continue
        alternatives = [name for name in names if name != expected.name]
        message = expected.message_template.format(expected.name) + suggest_name(expected.name, alternatives)
        if expected.is_required and not plan.list_incremental_sources([action]):
            with attribute_errors(action):
                raise RunnerError(message, location=location, config_path=expected.config_path)
        context.add_warning(f"{location}: {message}", action)


def record_row_counts(
    plan: WorkflowPlan, results: Results, reports: Sequence[ActionReport], skipped_actions: Collection[str]
) -> None:
    def sum_counts(nodes: Iterable[RowNode]) -> int | None:
        counts = list(map(results.find_row_count, nodes))
        return None if None in counts else sum(filter(None, counts))

    def count_dataset(dataset: Dataset) -> int | None:
        return None if any(member.read_error for member in dataset.members) else sum_counts(list_plans(dataset.members))

    part_counts = _count_parts(plan, results)
    for report in reports:
        action_class, action_plan = plan.graph.nodes[report.name].action, plan.actions[report.name]
        report.rows_rejected = sum_counts(node for reads in action_plan.reads for node in reads.rejected_plans)
        if report.name in skipped_actions:
            report.status, report.rows_in, report.rows_out = "skipped", 0, 0
            continue
        report.status, report.rows_out = "done", count_dataset(action_plan.dataset)
        report.parts = part_counts.get(report.name)
        if action_class.is_child_workflow:
            report.rows_in = count_dataset(plan.inputs.get(f"{report.name}/input", Dataset()))
        elif action_class.takes_input != "no":
            report.rows_in = count_dataset(plan.inputs[report.name])
        elif report.rows_out is not None:
            report.rows_in = report.rows_out + (report.rows_rejected or 0)


def _count_parts(plan: WorkflowPlan, results: Results) -> dict[str, dict[str, int]]:
    """Return the rows in each part, by the action that made the parts. A part that is selected twice counts once."""
    labelled = [
        (member.part, member.node)
        for action, action_plan in plan.actions.items()
        for member in action_plan.dataset.members
        if member.part and member.part.action == action
    ]
    nodes = plan.logical_plan.nodes
    labelled += [
        (node.label, node) for node in nodes if isinstance(node, RowNode) and isinstance(node.label, SplitInfo)
    ]
    counts: dict[str, dict[str, int]] = {}
    for part, group in group_by(labelled, lambda pair: pair[0]).items():
        if known_counts := [count for _, node in group if (count := results.find_row_count(node)) is not None]:
            by_name = counts.setdefault(part.action, {})
            by_name[part.name] = by_name.get(part.name, 0) + max(known_counts)
    return counts
