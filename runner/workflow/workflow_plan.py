"""The plans of a workflow's actions, and what follows from them together."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct

from runner.actions.action_plan import ActionPlan, SourceReads
from runner.actions.context import RunContext
from runner.actions.sink import Sink
from runner.dataset.dataset import Dataset
from runner.dataset.plans import list_plans
from runner.engine.plan.copy_validation import relax_copied_scans
from runner.engine.plan.logical_plan import LogicalPlan
from runner.engine.plan.nodes import LogicalNode
from runner.engine.plan.null_output import NullOutput
from runner.workflow.graph import ActionNode, WorkflowGraph


class WorkflowPlan(Struct, frozen=True, dict=True):
    graph: WorkflowGraph
    run: RunContext
    queried_actions: Collection[str]
    """The actions whose members a query may ask for by name."""
    inputs: Mapping[str, Dataset]
    """By action. An action that was skipped during planning has none."""
    actions: Mapping[str, ActionPlan]

    @property
    def sinks(self) -> list[tuple[ActionNode, Sink[Any]]]:
        return [(self.graph.nodes[name], sink) for name, plan in self.actions.items() for sink in plan.sinks]

    @property
    def reads(self) -> list[SourceReads]:
        return [reads for plan in self.actions.values() for reads in plan.reads]

    @property
    def destinations(self) -> dict[tuple[str, str], str]:
        """By action and member label."""
        return {
            (node.name, label): destination
            for node, sink in self.sinks
            for label, destination in sink.destinations.items()
        }

    @cached_property
    def logical_plan(self) -> LogicalPlan:
        """Everything that a run executes. An action without consumers runs too, for its errors and its counts."""
        outputs: list[LogicalNode] = []
        for plan in self.actions.values():
            outputs += plan.outputs
            outputs += [node for sink in plan.sinks for node in sink.outputs]
        consumed_actions = {name for node in self.graph.active_nodes for name in node.dependencies}
        for node in self.graph.active_nodes:
            if node.name not in consumed_actions and not node.action.is_sink:
                members = [member for member in self.actions[node.name].dataset.members if not member.read_error]
                outputs += [row_node.write_to(node.name, NullOutput()) for row_node in list_plans(members)]
        resources = dict.fromkeys(sink.resource for _, sink in self.sinks if sink.resource)
        return relax_copied_scans(LogicalPlan(tuple(outputs), tuple(resources)))

    def list_incremental_sources(self, actions: Sequence[str]) -> list[str]:
        """Return the incremental sources among `actions` and their ancestors."""
        sources = {name for name, plan in self.actions.items() if plan.reads and plan.is_incremental}
        if not sources:
            return []
        return [node.name for node in self.graph.get_upstream_nodes(actions) if node.name in sources]

    def accepts_placeholders(self, node: ActionNode) -> bool:
        """Placeholder members go only towards a query, and not through a config that is rendered for each member."""
        return node.name in self.queried_actions and not node.action.is_sink and bool(node.config)

    def has_nothing_new(self, node: ActionNode, *, before_reading: bool = False) -> bool:
        """Return whether no incremental source of `node` has new rows, and it has no other rows to pass on.

        `before_reading` decides by the sources' members alone, which is enough for files.
        """
        sources = [self.actions[name] for name in self.list_incremental_sources(node.dependencies)]
        if not sources or (not before_reading and self.actions[node.name].reconciliations):
            return False
        if not before_reading:
            has_rows = any(reads.has_new_rows() for plan in sources for reads in plan.reads if reads.has_new_rows)
        elif self.accepts_placeholders(node) and not node.action.joins_members:
            has_rows = any(plan.dataset.members for plan in sources)
        else:
            has_rows = any(plan.dataset.active.members for plan in sources)
        members = (member for name in node.dependencies for member in self.actions[name].dataset.active.members)
        return not has_rows and (node.action.joins_members or all(member.increment for member in members))
